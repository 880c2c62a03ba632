//! Finds the kernels that a CUDA source defines. It reads the text, since a compiler would give neither the templates
//! nor the names of parameters.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

pub struct Kernel {
    /// The name includes its namespaces.
    pub name: String,
    pub template: Vec<Parameter>,
    pub parameters: Vec<Parameter>,
}

pub struct Parameter {
    pub name: Option<String>,
    /// Its type without qualifiers or stars, such as `unsigned int`; `class` for a template's type.
    pub base: String,
    pub stars: usize,
    /// Whether the value that it points to is `const`.
    pub is_const: bool,
    pub default: Option<String>,
}

/// Matches a word or a sign. Comments, directives and literals match the first group, and are skipped.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let skipped = r#"//[^\n]*|/\*(?s:.*?)\*/|#(?:\\\r?\n|[^\n])*|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]*|[^'\\\n])'"#;
    Regex::new(&format!(r"({skipped})|\w+|::|\S")).expect("a valid pattern")
});

const QUALIFIERS: [&str; 10] =
    ["const", "volatile", "__restrict__", "__restrict", "__grid_constant__", "struct", "std", "cuda", "::", "&"];
const TYPE_WORDS: [&str; 7] = ["int", "long", "short", "char", "unsigned", "float", "double"];

type Aliases<'t> = HashMap<&'t str, Vec<&'t str>>;

pub fn kernels(text: &str) -> Vec<Kernel> {
    let tokens = TOKEN.captures_iter(text).filter(|found| found.get(1).is_none());
    let tokens: Vec<&str> = tokens.filter_map(|found| Some(found.get(0)?.as_str())).collect();
    // `scopes` holds what each open brace adds to the name of a kernel inside it.
    let (mut scopes, mut aliases, mut kernels) = (Vec::new(), Aliases::new(), Vec::new());
    for statement in tokens.split_inclusive(|token| matches!(*token, "{" | "}" | ";")) {
        match statement {
            [.., "}"] => drop(scopes.pop()),
            ["namespace", path @ .., "{"] if !path.is_empty() => scopes.push(format!("{}::", path.concat())),
            [head @ .., "{"] => {
                kernels.extend(kernel(head, &scopes, &aliases));
                scopes.push(String::new());
            }
            ["typedef", meaning @ .., name, ";"] | ["using", name, "=", meaning @ .., ";"] if meaning.len() < 16 => {
                aliases.insert(name, expand_aliases(meaning, &aliases).into_iter().take(16).collect());
            }
            _ => {}
        }
    }
    kernels
}

/// Reads the tokens before an opening brace, if they declare a kernel.
fn kernel(head: &[&str], scopes: &[String], aliases: &Aliases) -> Option<Kernel> {
    let global = head.iter().position(|token| *token == "__global__")?;
    let close = head.iter().rposition(|token| *token == ")")?;
    let mut depth = 0;
    let open = head[..close].iter().rposition(|token| {
        depth += i32::from(*token == ")") - i32::from(*token == "(");
        depth < 0
    })?;
    // An explicit specialisation ends in `>`, and has its template's case.
    let name = head[..open].last().filter(|name| is_word(name))?;
    let template = head[..global].windows(2).position(|pair| pair == ["template", "<"]);
    Some(Kernel {
        name: format!("{}{name}", scopes.concat()),
        template: template.map_or(Vec::new(), |at| parameter_list(&head[at + 2..], &Aliases::new())),
        parameters: parameter_list(&head[open + 1..close], aliases),
    })
}

/// Reads parameters up to the bracket that closes their list.
fn parameter_list(tokens: &[&str], aliases: &Aliases) -> Vec<Parameter> {
    let (mut depth, mut parts) = (0, vec![Vec::new()]);
    for token in tokens {
        depth += i32::from("<([".contains(token)) - i32::from(">)]".contains(token));
        match (*token, parts.last_mut()) {
            _ if depth < 0 => break,
            (",", _) if depth == 0 => parts.push(Vec::new()),
            (token, part) => part.into_iter().for_each(|part| part.push(token)),
        }
    }
    parts.iter().filter(|part| !matches!(part[..], [] | ["void"])).map(|part| parameter(part, aliases)).collect()
}

fn parameter(tokens: &[&str], aliases: &Aliases) -> Parameter {
    let mut sides = tokens.splitn(2, |token| *token == "=");
    let declaration = expand_aliases(sides.next().unwrap_or_default(), aliases);
    let before = |sign| declaration.split(move |token| *token == sign).next().unwrap_or_default();
    let words = before("[").iter().filter(|token| **token != "*" && !QUALIFIERS.contains(token));
    let mut words: Vec<&str> = words.map(|word| if *word == "typename" { "class" } else { word }).collect();
    let is_named = words.len() > 1;
    let name = words.pop_if(|last| is_named && is_word(last) && !TYPE_WORDS.contains(last));
    Parameter {
        name: name.map(str::to_owned),
        base: words.join(" "),
        stars: declaration.iter().filter(|token| **token == "*").count() + usize::from(declaration.contains(&"[")),
        is_const: before("*").contains(&"const"),
        default: sides.next().map(|default| default.join(" ")),
    }
}

fn expand_aliases<'t>(tokens: &[&'t str], aliases: &Aliases<'t>) -> Vec<&'t str> {
    tokens.iter().flat_map(|token| aliases.get(token).cloned().unwrap_or(vec![token])).collect()
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}
