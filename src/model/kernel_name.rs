//! A kernel's name, in the forms that people read and type.

use std::cell::RefCell;
use std::collections::BTreeMap;

use cpp_demangle::{DemangleOptions, Symbol};
use wildmatch::WildMatch;

use super::{Text, clipped};

/// Templates can expand a short symbol into a name of unbounded length.
const MAX_LENGTH: usize = 8192;
const MAX_LISTED: usize = 120;
const MAX_CACHED: usize = 1024;

/// The templates of libraries that run whatever operation they are given, each with its family.
const GENERIC_KERNELS: [(&str, &str); 9] = [
    ("*elementwise_kernel*", "elementwise"),
    ("kernelPointwiseApply?", "elementwise"),
    ("distribution_elementwise_*", "random"),
    ("reduce_kernel", "reduce"),
    ("multi_tensor_apply_kernel", "foreach"),
    ("Kernel", "cutlass"),
    ("Kernel2", "cutlass"),
    ("device_kernel", "cutlass"),
    ("kernel", "kernel"),
];

/// The words in those templates' arguments that name no operation.
const GENERIC_WORDS: &str = "anonymous namespace lambda operator const unsigned signed char short \
    int long float double bool void true false complex Half BFloat16 Float8_* array Array tuple \
    gpu_* *_kernel_impl_nocast TensorIterator* Scalar BinaryFunctor ?UnaryFunctor ReduceOp \
    func_wrapper_t *TensorList*Metadata* OpaqueType *OffsetCalculator enable_* __nv_* \
    UnaryOpFunctor BinaryOp*Functor PointwiseOp*Functor";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelName {
    /// The symbol that the driver reports.
    Symbol(Text),
    Graph,
    Unknown,
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_LENGTH { Err(std::fmt::Error) } else { Ok(()) }
    }
}

impl KernelName {
    fn demangled(&self, options: DemangleOptions) -> String {
        match self {
            Self::Graph => "(graph)".to_owned(),
            Self::Unknown => "(unnamed)".to_owned(),
            Self::Symbol(symbol) => {
                // Without the prefix, a C name such as `i` would be read as a type.
                let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol.as_bytes()).ok());
                let mut text = Bounded(String::new());
                let done = parsed.flatten().map(|it| it.structured_demangle(&mut text, &options));
                if done == Some(Ok(())) { text.0 } else { symbol.to_string() }
            }
        }
    }

    /// The name as a profiler shows it: `void ns::gemm<float>(float*, int)`.
    pub fn full(&self) -> String {
        self.demangled(DemangleOptions::new())
    }

    /// `ns::gemm<float>`.
    pub fn concise(&self) -> String {
        self.demangled(DemangleOptions::new().no_params().no_return_type())
    }

    /// `ns::gemm`.
    fn qualified(&self) -> String {
        let mut depth = 0u32;
        let outside_templates = |&character: &char| {
            depth += u32::from(character == '<');
            let is_outside = depth == 0;
            depth = depth.saturating_sub((character == '>').into());
            is_outside
        };
        self.concise().chars().filter(outside_templates).collect()
    }

    /// `gemm`, `graph` or `unnamed`.
    pub fn bare(&self) -> String {
        self.qualified().rsplit("::").next().unwrap_or_default().trim_matches(['(', ')']).to_owned()
    }

    /// The `name` of a running kernel in reports.
    pub fn listed(&self) -> Text {
        clipped(&self.bare(), MAX_LISTED).into()
    }

    /// The part that tells kernels apart. In a template that runs many operations, that is the
    /// operation: `MulFunctor (elementwise)`.
    pub fn short(&self) -> String {
        // Each frame asks again, and one of PyTorch's names takes a quarter of a millisecond.
        thread_local!(static CACHE: RefCell<BTreeMap<KernelName, String>> = RefCell::default());
        CACHE.with_borrow_mut(|cache| {
            if cache.len() > MAX_CACHED {
                cache.clear();
            }
            cache.entry(self.clone()).or_insert_with(|| self.shorten()).clone()
        })
    }

    fn shorten(&self) -> String {
        let bare = self.listed().to_string();
        let generic = GENERIC_KERNELS.iter().find(|(pattern, _)| matches(pattern, &bare));
        let named = generic.and_then(|(_, family)| {
            let concise = self.concise();
            let (_, arguments) = concise.split_once(&format!("{bare}<"))?;
            Some(format!("{} ({family})", operation_in(arguments)?))
        });
        named.or_else(|| Some(format!("nccl {}", self.collective()?))).unwrap_or(bare)
    }

    /// Returns the most informative form that fits `width`, or else a short one that may not.
    pub fn brief(&self, width: usize) -> String {
        let concise = self.concise();
        let from_bare =
            concise.find(&format!("{}<", self.bare())).map(|start| concise[start..].to_owned());
        if concise.len() <= width { concise } else { from_bare.unwrap_or_else(|| self.bare()) }
    }

    pub fn symbol(&self) -> Option<&Text> {
        if let Self::Symbol(symbol) = self { Some(symbol) } else { None }
    }

    /// Returns every form that a timeout pattern is matched against.
    pub fn forms(&self) -> Vec<String> {
        let forms = [self.bare(), self.short(), self.qualified(), self.concise(), self.full()];
        forms.into_iter().chain(self.symbol().map(ToString::to_string)).collect()
    }

    pub fn is_nccl(&self) -> bool {
        self.bare().starts_with("nccl")
    }

    /// `AllReduce`, if it is one of NCCL's.
    pub fn collective(&self) -> Option<String> {
        let bare = self.is_nccl().then(|| self.bare())?;
        Some(bare.split('_').nth(1).unwrap_or("collective").to_owned())
    }

    /// Returns why this kernel may run long without being hung, if there is such a reason.
    pub fn exemption(&self) -> Option<&'static str> {
        match self {
            Self::Graph => Some("a graph is many kernels"),
            Self::Unknown => Some("a kernel with no name may be NCCL's"),
            Self::Symbol(_) => self.is_nccl().then_some("NCCL waits for its peers"),
        }
    }
}

fn matches(pattern: &str, word: &str) -> bool {
    WildMatch::new(pattern).matches(word)
}

/// The first word of these template arguments that is no namespace, number or generic word.
fn operation_in(arguments: &str) -> Option<&str> {
    let paths = arguments.split(|it: char| !it.is_ascii_alphanumeric() && !"_:".contains(it));
    paths.filter_map(|path| path.rsplit("::").next()).find(|word| {
        word.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && !GENERIC_WORDS.split(' ').any(|pattern| matches(pattern, word))
    })
}
