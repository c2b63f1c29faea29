//! The order of the modules under `src`, as docs/architecture.md gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

/// Each may use only those before it.
const LAYERS: &str = "model words wire os sources peers actions runner watch collector feed \
    analysis recording session present report ui config cli";
/// It is a crate of its own, so `crate` means this module in it.
const PRELOAD: [&str; 2] = ["watch", "preload"];

type Name = Vec<String>;

/// What one file defines, and the paths that it names, as they are written.
#[derive(Default)]
struct Module {
    items: BTreeSet<String>,
    imports: Vec<Name>,
    other_paths: Vec<Name>,
}

impl Module {
    fn parse(source: &str) -> Self {
        let (file, mut module) = (syn::parse_file(source).unwrap(), Self::default());
        module.visit_file(&file);
        let words: Vec<_> = source.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
        let keywords = ["fn", "struct", "enum", "const", "static", "type", "trait"];
        let definitions = words.windows(2).filter(|pair| keywords.contains(&pair[0]));
        module.items = definitions.map(|pair| pair[1].to_owned()).collect();
        module
    }

    fn add_import(&mut self, before: &[String], tree: &syn::UseTree) {
        let with = |last: &dyn ToString| [before, &[last.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_import(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) if name.ident == "self" => self.imports.push(before.to_vec()),
            syn::UseTree::Name(name) => self.imports.push(with(&name.ident)),
            syn::UseTree::Rename(rename) => self.imports.push(with(&rename.ident)),
            syn::UseTree::Glob(_) => self.imports.push(with(&"*")),
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|it| self.add_import(before, it));
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_import(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.other_paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// The parser leaves the arguments of macros as tokens.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        self.other_paths.extend(words.map(|it| it.split("::").map(str::to_owned).collect()));
    }
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(folder: &Path, name: &[String], modules: &mut BTreeMap<Name, Module>) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let inner = [name, &[stem.to_owned()]].concat();
            if path.is_dir() {
                Self::read(&path, &inner, modules);
            } else if path.extension().is_some_and(|it| it == "rs") && stem != "main" {
                let name = if ["mod", "lib"].contains(&stem) { name.to_vec() } else { inner };
                modules.insert(name, Module::parse(&std::fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The module that defines what `path` names in `from`. None for other crates and local names.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let root = if from.starts_with(&PRELOAD.map(String::from)) { &from[..2] } else { &[] };
        let mut at = match first.as_str() {
            "crate" => root.to_vec(),
            "super" => from[..from.len() - 1].to_vec(),
            _ if rest.is_empty() => return None,
            _ => Some([from, &path[..1]].concat()).filter(|it| self.0.contains_key(it))?,
        };
        for (place, word) in rest.iter().enumerate() {
            let inner = [&at[..], &rest[place..=place]].concat();
            if word == "super" {
                at.pop();
            } else if self.0.contains_key(&inner) {
                at = inner;
            } else {
                return self.exporter(&at, word).or(Some(at));
            }
        }
        Some(at)
    }

    /// Follows a name to the submodule from which a module has imported it.
    fn exporter(&self, at: &Name, item: &String) -> Option<Name> {
        self.0[at].imports.iter().filter(|it| it[0] != "super" && it[0] != "crate").find_map(
            |import| {
                let (last, module) = import.split_last()?;
                let found = || self.resolve(at, &[module, std::slice::from_ref(item)].concat());
                let defines =
                    |it: &Name| self.0[it].items.contains(item) || it.last() == Some(item);
                if last == "*" { found().filter(defines) } else { (last == item).then(found)? }
            },
        )
    }

    /// Between two modules of one folder, each with all that is under it.
    fn dependencies(&self) -> BTreeSet<(Name, Name)> {
        let mut found = BTreeSet::new();
        for (from, module) in &self.0 {
            for to in module
                .imports
                .iter()
                .chain(&module.other_paths)
                .filter_map(|it| self.resolve(from, it))
            {
                if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    found.insert((from[..=fork].to_vec(), to[..=fork].to_vec()));
                }
            }
        }
        found
    }

    fn faults(&self) -> Vec<String> {
        let place = |name: &Name| LAYERS.split(' ').position(|layer| layer == name[0]);
        let describe =
            |(from, to): &(Name, Name)| format!("{} uses {}", from.join("::"), to.join("::"));
        let (top, mut inner): (Vec<_>, Vec<_>) =
            self.dependencies().into_iter().partition(|it| it.0.len() == 1);
        // The plain types of `model` refer to each other freely.
        inner.retain(|(from, _)| from[0] != "model");
        // What is left of these has a way both in and out, and so lies on a cycle.
        for _ in 0..inner.len() {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = inner.iter().cloned().unzip();
            inner.retain(|(from, to)| used.contains(from) && users.contains(to));
        }
        let unlisted = self.0.keys().filter(|name| name.len() == 1 && place(name).is_none());
        let against = top.iter().filter(|(from, to)| place(from) < place(to));
        (unlisted.map(|name| format!("{} is no layer", name[0])))
            .chain(against.map(|it| describe(it) + ", which comes after it"))
            .chain(inner.iter().map(|it| describe(it) + ", in a cycle"))
            .collect()
    }
}

#[test]
fn imports_follow_the_layers_and_form_no_cycle() {
    let mut modules = BTreeMap::new();
    Crate::read("src".as_ref(), &[], &mut modules);
    let source = Crate(modules);
    assert!(source.dependencies().len() > 300, "the imports were not found");
    assert_eq!(source.faults(), [""; 0]);
}

#[test]
fn the_top_of_src_has_no_loose_module() {
    let files = std::fs::read_dir("src").unwrap().flatten().filter(|it| it.path().is_file());
    let names: BTreeSet<_> = files.map(|file| file.file_name()).collect();
    assert_eq!(names, ["lib.rs".into(), "main.rs".into()].into());
}

#[test]
fn each_way_of_breaking_the_order_is_found() {
    let files = [
        ("", ""),
        ("cli", "use crate::os::clock;"),
        ("extras", ""),
        ("os", "fn f() { format!(\"{}\", crate::cli::NAME); }"),
        ("ui", "pub use keys::Key; pub use rows::*;"),
        ("ui::keys", "use super::{Row, theme};"),
        ("ui::rows", "struct Row(super::Key);"),
        ("ui::theme", ""),
    ];
    let name = |path: &str| path.split_terminator("::").map(str::to_owned).collect();
    let faults = Crate(files.map(|(path, text)| (name(path), Module::parse(text))).into()).faults();
    let expected = [
        "extras is no layer",
        "os uses cli, which comes after it",
        "ui::keys uses ui::rows, in a cycle",
        "ui::rows uses ui::keys, in a cycle",
    ];
    assert_eq!(faults, expected);
}
