//! Stand-ins for the standard headers, which real kernels include and NVRTC lacks.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;

use super::cache;
use crate::base::files::cache_folder;

/// The header that is included before every source.
pub const PRELUDE: &str = "kernelproof_prelude.h";

/// Headers whose contents are built into NVRTC, or are in the prelude.
const C_HEADERS: [&str; 10] =
    ["assert", "float", "inttypes", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string"];

/// Headers that libcu++ has under `cuda/std`.
const LIBCUDACXX: [&str; 7] = ["array", "complex", "functional", "limits", "tuple", "type_traits", "utility"];

fn contents() -> Vec<(String, String)> {
    let mut files = vec![(PRELUDE.to_owned(), include_str!("prelude.cuh").to_owned())];
    let in_std = include_str!("namespace_std.cuh");
    for name in C_HEADERS {
        files.extend([(format!("{name}.h"), String::new()), (format!("c{name}"), "#include <algorithm>\n".to_owned())]);
    }
    files.push(("algorithm".to_owned(), in_std.to_owned()));
    let forward =
        |name: &str| format!("#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n");
    files.extend(LIBCUDACXX.map(|name| (name.to_owned(), forward(name))));
    files
}

/// The folder for this version of the stand-ins, whether or not it has been written.
pub fn folder() -> &'static PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| cache_folder().join("headers").join(cache::hash(format!("{:?}", contents()).as_bytes())));
    &FOLDER
}

/// Writes the stand-ins that are missing or damaged.
pub fn write() -> Result<()> {
    contents().iter().try_for_each(|(name, text)| cache::write_if_different(&folder().join(name), text.as_bytes()))
}
