//! Reads the `use` lines of this crate and of the driver, and holds them to the layering in `docs/virtual-gpu-code.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

/// For each module, such as `exec::block`, the modules that it imports from. The crate's root is "".
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The text of each module of a crate in `harness`.
fn sources(package: &str) -> BTreeMap<String, String> {
    fn walk(folder: &Path, module: &[&str], found: &mut BTreeMap<String, String>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let inner = if matches!(name, "mod" | "lib") { module.to_vec() } else { [module, &[name]].concat() };
            if path.is_dir() {
                walk(&path, &inner, found);
            } else {
                found.insert(inner.join("::"), fs::read_to_string(&path).unwrap());
            }
        }
    }
    let mut found = BTreeMap::new();
    walk(&Path::new(&env::var("CARGO_MANIFEST_DIR").unwrap()).join("..").join(package).join("src"), &[], &mut found);
    found
}

/// The paths in a module's `use` declarations, with their braces expanded.
fn used_paths(text: &str) -> Vec<Vec<&str>> {
    let mut paths = Vec::new();
    let starts = ["\nuse ", "\npub use ", "\npub(crate) use ", "\npub(super) use "];
    for (at, start) in starts.into_iter().flat_map(|start| text.match_indices(start)) {
        let mut prefixes = vec![Vec::new()];
        for piece in text[at + start.len()..].split(';').next().unwrap().split_inclusive(['{', ',', '}']) {
            let words = piece.trim_end_matches(['{', ',', '}']).split("::").filter_map(|w| w.split_whitespace().next());
            let path: Vec<&str> = prefixes.last().unwrap().iter().copied().chain(words).collect();
            if piece.ends_with('{') {
                prefixes.push(path);
                continue;
            }
            paths.extend((path.len() > prefixes.last().unwrap().len()).then_some(path));
            prefixes.pop_if(|_| piece.ends_with('}'));
        }
    }
    paths
}

fn imports(sources: &BTreeMap<String, String>) -> Imports {
    let imports_of = |module: &String, text| {
        let resolve = |path: Vec<&str>| {
            let mut at: Vec<&str> = module.split("::").filter(|word| !word.is_empty()).collect();
            for word in path {
                match word {
                    "crate" => at.clear(),
                    "super" => drop(at.pop()),
                    "self" => {}
                    _ if sources.contains_key(&[&at[..], &[word]].concat().join("::")) => at.push(word),
                    _ => break,
                }
            }
            at.join("::")
        };
        // A path into another crate resolves to the module itself.
        used_paths(text).into_iter().map(resolve).filter(|target| target != module).collect()
    };
    sources.iter().map(|(module, text)| (module.clone(), imports_of(module, text))).collect()
}

/// The first `depth` parts of a module's path.
fn ancestor(module: &str, depth: usize) -> String {
    module.split("::").take(depth).collect::<Vec<_>>().join("::")
}

/// The modules that are in a ring or between rings, when each is merged into its ancestor at `depth`.
fn in_rings(imports: &Imports, depth: usize) -> Vec<String> {
    let all = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| [from, to]));
    let mut edges: Vec<[String; 2]> =
        all.map(|edge| edge.map(|m| ancestor(m, depth))).filter(|[a, b]| a != b).collect();
    let is_inner = |[from, to]: &[String; 2], edges: &[[String; 2]]| {
        edges.iter().any(|edge| edge[1] == *from) && edges.iter().any(|edge| edge[0] == *to)
    };
    loop {
        let inner: Vec<_> = edges.iter().filter(|edge| is_inner(edge, &edges)).cloned().collect();
        if inner.len() == edges.len() {
            return inner.into_iter().map(|[from, _]| from).collect::<BTreeSet<_>>().into_iter().collect();
        }
        edges = inner;
    }
}

/// The imports by which a checker reaches the executor or another checker, or the machine's core reaches a checker.
fn breaches(imports: &Imports) -> Vec<String> {
    let forbidden = |from: &str, to: &str| match [&*ancestor(from, 1), &*ancestor(to, 1)] {
        ["check", "exec" | "state" | "machine"] => true,
        ["check", "check"] => from != "check" && ancestor(from, 2) != ancestor(to, 2),
        [importer, "check"] => importer != "machine",
        _ => false,
    };
    let all = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
    all.filter(|(from, to)| forbidden(from, to)).map(|(from, to)| format!("{from} imports {to}")).collect()
}

#[test]
fn no_files_and_no_folders_import_each_other_in_a_ring() {
    for package in ["machine", "vgpu"] {
        let imports = imports(&sources(package));
        for depth in [1, 2, usize::MAX] {
            assert_eq!(in_rings(&imports, depth), [""; 0], "in {package}");
        }
    }
}

#[test]
fn checkers_and_the_executor_meet_only_in_events() {
    let imports = imports(&sources("machine"));
    assert!(imports["check::race"].contains("event") && imports["exec::cursor"].contains("event"));
    assert_eq!(breaches(&imports), [""; 0]);
}

#[test]
fn every_checker_opens_with_its_rule_its_source_and_what_it_can_miss() {
    let is_checker = |module: &str| module.starts_with("check::") && ancestor(module, 2) == module;
    for (module, text) in sources("machine").into_iter().filter(|(module, _)| is_checker(module)) {
        let headings = ["//! **Rule.**", "//! **Source.**", "//! **What it can miss.**"];
        assert!(headings.iter().all(|heading| text.contains(heading)), "{module}");
    }
}

#[test]
fn a_planted_import_is_caught() {
    let with = |module: &str, line: &str| {
        let mut sources = sources("machine");
        sources.get_mut(module).unwrap().push_str(line);
        imports(&sources)
    };
    let ring = with("isa::form", "\nuse super::{\n    op::Op,\n    table::{self, TABLE},\n};");
    assert!(in_rings(&ring, usize::MAX).contains(&"isa::table".to_owned()));
    assert!(in_rings(&with("memory::ranges", "\nuse crate::program::kernel::Op;"), 1).contains(&"memory".to_owned()));
    assert_eq!(breaches(&with("check::wrap", "\nuse super::race::Races;")), ["check::wrap imports check::race"]);
    assert_eq!(breaches(&with("check::wrap", "\nuse crate::state::Warp;")), ["check::wrap imports state"]);
    assert_eq!(breaches(&with("exec::run", "\nuse crate::check::Checkers;")), ["exec::run imports check"]);
}
