//! What a kernel's mangled name says: its name in C++, and its parameters' types.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex::Regex;

use super::Param;
use crate::base::dtype::DType;

pub struct Demangled {
    /// The qualified name, with its template arguments.
    pub name: String,
    pub params: Vec<Param>,
}

/// Gives `None` for an `extern "C"` name, which says nothing of the parameters.
pub fn demangle(symbol: &str) -> Option<Demangled> {
    let symbol = Symbol::new(Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?).ok()?;
    let whole = symbol.demangle_with_options(&DemangleOptions::new().no_return_type()).ok()?;
    let name = symbol.demangle_with_options(&DemangleOptions::new().no_return_type().no_params()).ok()?;
    let list = whole.strip_prefix(&name)?.strip_prefix('(')?.strip_suffix(')')?;
    let mut depth = 0;
    let outer_comma = |c: char| {
        depth += i32::from("(<[".contains(c)) - i32::from(")>]".contains(c));
        c == ',' && depth == 0
    };
    let params = list.split(outer_comma).filter(|text| !text.is_empty()).map(param).collect();
    Some(Demangled { name: name.replace("(anonymous namespace)::", ""), params })
}

/// A name in one spelling, whichever way its types and numbers were written: `f<long, 4u>` as `f<int64_t,4>`.
pub fn comparable(name: &str) -> String {
    static CAST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([^()]*\)(-?[0-9])").expect("a valid pattern"));
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\b(?:(?:unsigned|signed|long|short) )*\w+").expect("a valid pattern"));
    let Some((name, arguments)) = name.split_once('<') else { return name.trim_start_matches("::").to_owned() };
    let arguments = CAST.replace_all(arguments, "$1");
    let arguments = WORDS.replace_all(&arguments, |word: &regex::Captures| match &word[0] {
        "true" => "1".to_owned(),
        "false" => "0".to_owned(),
        number if number.starts_with(char::is_numeric) => number.trim_end_matches(['u', 'U', 'l', 'L']).to_owned(),
        word => exact_dtype(word).map_or(word, |dtype| dtype.cpp()).to_owned(),
    });
    format!("{}<{}", name.trim_start_matches("::"), arguments.replace(' ', ""))
}

/// `char` is a type of its own beside `int8_t`, and a pointer to it takes any tensor.
fn exact_dtype(name: &str) -> Option<DType> {
    DType::from_cpp(name).filter(|dtype| name != "char" && dtype.part().is_none())
}

fn param(text: &str) -> Param {
    let text = text.replace('*', " * ");
    let words: Vec<&str> =
        text.split_whitespace().filter(|word| !["const", "volatile", "restrict"].contains(word)).collect();
    match &words[..] {
        [pointee @ .., "*"] => Param::Pointer(exact_dtype(&pointee.join(" "))),
        _ => DType::from_cpp(&words.join(" "))
            .filter(|dtype| dtype.part().is_none())
            .map_or(Param::UNSIZED, Param::Scalar),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_name_matches_the_way_a_case_writes_it() {
        let kernel = demangle("_ZN2ns4fillIxLj4ELb1ELh7EEEvPKT_P6__half4PairIifEhPPfPc").unwrap();
        assert_eq!(comparable(&kernel.name), comparable("ns::fill<int64_t, 4, true, 7>"));
        assert_ne!(comparable(&kernel.name), comparable("ns::fill<uint64_t, 4, true, 7>"));
        assert_eq!(comparable("f<unsigned long int, half, signed char>"), "f<uint64_t,__half,int8_t>");
        let (pointer, any) = (|dtype| Param::Pointer(Some(dtype)), Param::Pointer(None));
        assert_eq!(
            kernel.params,
            [pointer(DType::I64), pointer(DType::F16), Param::UNSIZED, Param::Scalar(DType::U8), any, any]
        );
        assert_eq!(demangle("_Z4idlev").unwrap().params, []);
        assert!(demangle("f").is_none());
    }
}
