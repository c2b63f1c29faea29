//! A kernel's name, in the forms that people read and type.

use cpp_demangle::{DemangleOptions, Symbol};

use super::Text;

/// Templates can expand a short symbol into a name of unbounded length.
const MAX_LENGTH: usize = 8192;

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
    pub fn forms(&self) -> impl Iterator<Item = String> {
        let symbol = self.symbol().map(ToString::to_string);
        [self.bare(), self.qualified(), self.concise(), self.full()].into_iter().chain(symbol)
    }

    /// Returns why this kernel may run long without being hung, if there is such a reason.
    pub fn exemption(&self) -> Option<&'static str> {
        match self {
            Self::Graph => Some("a graph is many kernels"),
            Self::Unknown => Some("a kernel with no name may be NCCL's"),
            Self::Symbol(_) => {
                self.bare().starts_with("nccl").then_some("NCCL waits for its peers")
            }
        }
    }
}
