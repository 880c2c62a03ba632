//! Gives each compiler flag one spelling, so that the code which reads flags need know no other.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

pub const INCLUDE: &str = "-I";
pub const PRE_INCLUDE: &str = "--pre-include=";
pub const LIBRARY_FOLDER: &str = "-L";
pub const LIBRARY: &str = "-l";
pub const ARCH: &str = "-arch=";
pub const OPTIONS_FILE: &str = "--options-file=";
pub const HOST_COMPILER: &str = "-ccbin=";

/// The spelling that is kept, and the names that take its value after `=` or as the next word.
const SPELLINGS: [(&str, &[&str]); 11] = [
    (INCLUDE, &["-I", "--include-path", "-isystem", "--system-include"]),
    (PRE_INCLUDE, &["-include", "--pre-include"]),
    (LIBRARY_FOLDER, &["-L", "--library-path"]),
    (LIBRARY, &["-l", "--library"]),
    (ARCH, &["-arch", "--gpu-architecture"]),
    (OPTIONS_FILE, &["-optf", "--options-file"]),
    (HOST_COMPILER, &["-ccbin", "--compiler-bindir"]),
    ("-D", &["-D", "--define-macro"]),
    ("-rdc=", &["-rdc", "--relocatable-device-code"]),
    ("-Xcompiler=", &["-Xcompiler", "--compiler-options"]),
    ("-Xlinker=", &["-Xlinker", "--linker-options"]),
];

/// Rewrites each flag as one word. A file or folder that a flag names is taken from `folder`, and made absolute.
pub fn normalised(words: &[String], folder: &Path) -> Vec<String> {
    let (mut words, mut flags) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let kept = SPELLINGS.iter().find(|(_, names)| names.contains(&name));
        let respelt = kept.and_then(|(kept, _)| Some(format!("{kept}{}", value.or_else(|| Some(words.next()?))?)));
        let flag = respelt.unwrap_or_else(|| word.clone());
        let Some((name, value)) = path(&flag) else {
            flags.push(flag);
            continue;
        };
        // nvcc takes a list of folders.
        let is_list = !name.is_empty() && !folder.join(value).exists();
        for value in value.split(|c| c == ',' && is_list) {
            // A compiler is not resolved, because it may act on the name that it is called by, as clang++ does.
            let resolve = if name == HOST_COMPILER { std::path::absolute } else { std::fs::canonicalize };
            let found = resolve(folder.join(value)).ok();
            let found = found.filter(|found| if name.is_empty() { found.is_file() } else { found.exists() });
            flags.push(found.map_or_else(|| format!("{name}{value}"), |found| format!("{name}{}", found.display())));
        }
    }
    flags
}

/// Splits a normalised flag that may name a file or folder into its name and the path. A further source has no name.
pub fn path(flag: &str) -> Option<(&'static str, &str)> {
    let named = [INCLUDE, PRE_INCLUDE, LIBRARY_FOLDER, OPTIONS_FILE, HOST_COMPILER].into_iter();
    let mut parts = named.filter_map(|name| Some((name, flag.strip_prefix(name)?.trim())));
    parts.next().or((!flag.starts_with('-')).then_some(("", flag)))
}

/// The values of the normalised flags that have this name.
pub fn values<'f>(flags: &'f [String], name: &'f str) -> impl Iterator<Item = &'f str> {
    flags.iter().filter_map(move |flag| flag.strip_prefix(name))
}

/// Whether any flag starts with one of `names`.
pub fn has(flags: &[String], names: &[&str]) -> bool {
    flags.iter().any(|flag| names.iter().any(|name| flag.starts_with(name)))
}

/// Whether the flags choose the architectures.
pub fn has_arch(flags: &[String]) -> bool {
    has(flags, &[ARCH, "-gencode", "--generate-code"])
}

/// What every build is given, unless its flags say otherwise.
pub fn defaults(flags: &[String]) -> Vec<String> {
    let defaults: [(&[&str], &str); 2] = [
        (&["-std", "--std"], "--std=c++17"),
        (&["-lineinfo", "--generate-line-info", "-G", "--device-debug"], "-lineinfo"),
    ];
    defaults.into_iter().filter(|(names, _)| !has(flags, names)).map(|(_, flag)| flag.to_owned()).collect()
}

/// The virtual architectures, such as `90a`, that the flags build machine code from, and perhaps keep no PTX of.
pub fn targets(given: &[String], archs: &[u32]) -> BTreeSet<String> {
    static TARGET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:(?:-gencode|--generate-code)=)?(?:.*,)?-?arch=(?:compute|lto)_([0-9]+[af]?)")
            .expect("a valid pattern")
    });
    let named = given.iter().filter_map(|flag| Some(TARGET.captures(flag)?[1].to_owned()));
    let is_open = values(given, ARCH).any(|value| matches!(value, "native" | "all" | "all-major"));
    named.chain(archs.iter().filter(|_| is_open).map(u32::to_string)).collect()
}

/// The flag that keeps the PTX of one of the [`targets`].
pub fn keep_ptx(target: impl std::fmt::Display) -> String {
    format!("-gencode=arch=compute_{target},code=compute_{target}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_one() {
        let folder = Path::new(".").canonicalize().unwrap();
        for (given, kept) in [
            ("-I src -I=src -Isrc --include-path src -isystem src", "-I./src -I./src -I./src -I./src -I./src"),
            ("-Isrc,tests,absent", "-I./src -I./tests -Iabsent"),
            ("--gpu-architecture sm_80 -arch=sm_90", "-arch=sm_80 -arch=sm_90"),
            ("-D A=1 -DB=2 -lineinfo -l m", "-DA=1 -DB=2 -lineinfo -lm"),
            ("-Xcompiler -Isrc Cargo.toml -ccbin g++", "-Xcompiler=-Isrc ./Cargo.toml -ccbin=g++"),
            ("-optf Cargo.toml --options-file=Cargo.toml", "--options-file=./Cargo.toml --options-file=./Cargo.toml"),
        ] {
            let words = Vec::from_iter(given.split(' ').map(str::to_owned));
            assert_eq!(normalised(&words, &folder).join(" ").replace(folder.to_str().unwrap(), "."), kept);
        }
    }
}
