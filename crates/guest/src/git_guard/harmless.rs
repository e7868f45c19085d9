//! The settings that a sandbox may change. Any other counts as one that makes git run a program,
//! as git gains such settings with most releases.

use super::config::Setting;

/// Each section with its harmless names; `*` is all of them.
const PLAIN: &[(&str, &str)] = &[
    ("add advice am apply author blame branch checkout clean color column committer", "*"),
    ("commitgraph feature fsck grep i18n index log pack pretty push rebase remotes repack", "*"),
    ("rerere revert sparse splitindex stash status submodule tag user versionsort", "*"),
    (
        "core",
        "abbrev autocrlf bare bigfilethreshold checkstat commentchar commentstring commitgraph \
         compression eol excludesfile filemode fsync fsyncmethod ignorecase ignorestat \
         logallrefupdates longpaths loosecompression multipackindex precomposeunicode preloadindex \
         quotepath repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone splitindex \
         symlinks trustctime untrackedcache warnambiguousrefs whitespace",
    ),
    ("commit", "cleanup gpgsign status verbose"),
    (
        "diff",
        "algorithm colormoved colormovedws context ignoresubmodules indentheuristic \
         mnemonicprefix noprefix relative renamelimit renames submodule",
    ),
    (
        "extensions",
        "compatobjectformat objectformat partialclone preciousobjects refstorage \
         relativeworktrees worktreeconfig",
    ),
    ("fetch", "all parallel prune prunetags recursesubmodules writecommitgraph"),
    ("format", "pretty signoff subjectprefix"),
    ("gc", "auto autodetach autopacklimit writecommitgraph"),
    ("http", "lowspeedlimit lowspeedtime postbuffer version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("maintenance", "auto strategy"),
    ("merge", "autostash conflictstyle ff log renamelimit renames renormalize stat verbosity"),
    ("protocol", "version"),
    ("pull", "autostash ff rebase"),
    ("receive", "denycurrentbranch denydeletes denynonfastforwards"),
    ("worktree", "guessremote userelativepaths"),
];

/// The same for `[section "subsection"]`.
const NAMED: &[(&str, &str)] = &[
    ("branch color", "*"),
    ("lfs", "access locksverify"),
    (
        "remote",
        "fetch followremotehead gh-resolved mirror partialclonefilter promisor prune prunetags \
         push skipdefaultupdate skipfetchall tagopt",
    ),
    ("submodule", "active branch fetchrecursesubmodules ignore shallow"),
];

const SCHEMES: &str = "file ftp ftps git git+ssh http https ssh ssh+git";
/// Commands that have no option that names a program.
const ALIASED: &str = "add blame branch checkout cherry-pick commit diff log reflog reset restore \
                       shortlog show stash status switch tag";

fn has(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn is_harmless(setting: &Setting) -> bool {
    let value = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default());
    let (section, name) = (setting.section.as_str(), setting.name.as_str());
    match (section, name) {
        ("remote" | "submodule", "url" | "pushurl")
        | ("remote", "pushdefault")
        | ("branch", "remote" | "pushremote") => is_plain_url(&value),
        // A merge strategy is a program, `git-merge-NAME`.
        ("branch", "mergeoptions") => {
            value.split_whitespace().all(|option| has("--ff --ff-only --no-ff --squash", option))
        }
        ("submodule", "update") => has("checkout merge none rebase", &value),
        ("core", "fsmonitor") => has("true false", &value),
        ("alias", _) => {
            let writes_a_file = value.replace(['"', '\'', '\\'], "").contains("--ou");
            has(ALIASED, value.split(' ').next().unwrap_or_default()) && !writes_a_file
        }
        _ => {
            let table = if setting.subsection.is_some() { NAMED } else { PLAIN };
            (table.iter()).any(|(sections, names)| {
                has(sections, section) && (*names == "*" || has(names, name))
            })
        }
    }
}

/// Whether git removes or renames the setting along with its branch, remote or submodule.
pub fn goes_with_its_section(setting: &Setting) -> bool {
    setting.subsection.is_some() && has("branch remote submodule", &setting.section)
}

/// `NAME::address`, and a scheme that git does not know, both run `git-remote-NAME`.
fn is_plain_url(url: &str) -> bool {
    let is_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let (scheme, rest) = url.split_at(url.find(|c| !is_scheme(c)).unwrap_or(url.len()));
    !url.starts_with('-')
        && !rest.starts_with("::")
        && (!rest.starts_with("://") || has(SCHEMES, scheme))
}

#[cfg(test)]
mod tests {
    use super::{super::config::parse, *};

    fn judge(text: &str) -> bool {
        is_harmless(&parse(text.as_bytes()).unwrap()[0])
    }

    #[test]
    fn values_decide_where_a_key_can_go_either_way() {
        for url in ["git@host:a/b", "https://host/a::b", "ssh://[::1]/a", "../a", "/a b"] {
            assert!(judge(&format!("[remote \"o\"] url = {url}")), "{url}");
        }
        for url in ["ext::sh", "other://host", "-option"] {
            assert!(!judge(&format!("[branch \"b\"] remote = {url}")), "{url}");
        }
        assert!(judge("[alias] lg = log --oneline --graph"));
        for alias in ["!true", "-c core.pager=x log", "rebase -x true", "log --o'u'tput=x"] {
            assert!(!judge(&format!("[alias] a = {alias}")), "{alias}");
        }
        assert!(!judge("[submodule \"s\"] update = !true"));
    }

    #[test]
    fn an_unknown_key_is_not_harmless() {
        assert!(judge("[user] name = A"));
        assert!(!judge("[core] somethingNew = x"));
        assert!(!judge("[diff \"x\"] algorithm = x"));
    }
}
