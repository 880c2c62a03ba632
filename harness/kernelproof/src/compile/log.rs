//! Trims a compiler's log to what concerns the user.

use crate::base::text::join;

/// A log without ptxas's account of each kernel, the lines that quote our own code, and the carets under those.
pub fn users_part(log: &str) -> String {
    // NVRTC puts a NUL before an error of ptxas's.
    let lines = log.lines().map(|line| line.trim_start_matches('\0'));
    let is_account = |line: &str| line.starts_with("ptxas info") || line.ends_with("bytes spill loads");
    let lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty() && !is_account(line)).collect();
    let quotes = lines.chunk_by(|_, next| next.trim() == "^");
    // Only quoted code is indented, so a diagnostic stays even if its path has our prefix.
    let is_ours = |line: &str| line.starts_with(' ') && line.contains("kernelproof_");
    let hint = if log.contains("<unknown-type>") { "\nA kernel that a case names must not be overloaded." } else { "" };
    join(quotes.filter(|quote| !is_ours(quote[0])).flatten().take(40), "\n") + hint
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_of_ptxas_is_not_lost_behind_its_account_of_many_kernels() {
        let account = "ptxas info    : Used 12 registers\n    0 bytes stack frame, 0 bytes spill loads\n".repeat(50);
        assert_eq!(super::users_part(&format!("{account}\0ptxas error : too much")), "ptxas error : too much");
    }
}
