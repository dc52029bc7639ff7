//! Which release a library's file belongs to, by what installed it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The packages of each prefix that has been asked about.
#[derive(Default)]
pub(crate) struct Index {
    prefixes: HashMap<PathBuf, Vec<Package>>,
}

struct Package {
    version: String,
    /// A text that holds the path of each of its files.
    manifest: String,
}

impl Index {
    /// The version of the pip or conda package that holds `library`, or else the one in its path:
    /// `/opt/intel/oneapi/ccl/2021.16/lib/libccl.so`, `libze_loader.so.1.21.9`.
    pub fn version_of(&mut self, library: &Path) -> Option<String> {
        let file = library.file_name()?.to_str()?;
        let prefixes =
            library.ancestors().filter(|dir| dir.ends_with("lib")).filter_map(Path::parent);
        for prefix in prefixes {
            let packages = self.prefixes.entry(prefix.into()).or_insert_with(|| packages(prefix));
            let endings = [format!("/{file},"), format!("/{file}\"")];
            let holds_it =
                |package: &&Package| endings.iter().any(|e| package.manifest.contains(e));
            if let Some(package) = packages.iter().find(holds_it) {
                return Some(package.version.clone());
            }
        }
        let folders = library.parent()?.iter().filter_map(|folder| folder.to_str());
        let suffix = file.split_once(".so.").map(|(_, suffix)| suffix);
        folders.rev().chain(suffix).find(|text| is_version(text)).map(String::from)
    }
}

fn is_version(text: &str) -> bool {
    text.contains('.') && text.split('.').all(|part| part.parse::<u32>().is_ok())
}

fn entries(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn packages(prefix: &Path) -> Vec<Package> {
    let pip = entries(prefix.join("lib"))
        .filter(|dir| {
            dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
        })
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        .flat_map(entries)
        .filter_map(|dir| {
            let name = dir.file_name()?.to_str()?.strip_suffix(".dist-info")?;
            package(name.rsplit('-').next()?, &dir.join("RECORD"))
        });
    let conda = entries(prefix.join("conda-meta"))
        .filter_map(|file| package(file.file_name()?.to_str()?.rsplit('-').nth(1)?, &file));
    pip.chain(conda).collect()
}

fn package(version: &str, manifest: &Path) -> Option<Package> {
    let text = fs::read_to_string(manifest).ok()?;
    let manifest = text.lines().filter(|line| line.contains(".so")).collect();
    Some(Package { version: version.into(), manifest })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_counts_before_the_path() {
        let prefix = tempfile::tempdir().unwrap();
        let info = prefix.path().join("lib/python3.12/site-packages/impi_rt-2021.16.1.dist-info");
        fs::create_dir_all(&info).unwrap();
        fs::write(info.join("RECORD"), "../../libmpi.so.12.0,sha256=x,1\n").unwrap();
        let version = |path: &str| Index::default().version_of(&prefix.path().join(path));
        assert_eq!(version("lib/libmpi.so.12.0").as_deref(), Some("2021.16.1"));
        assert_eq!(version("lib/libze_loader.so.1.21.9").as_deref(), Some("1.21.9"));
        assert_eq!(version("ccl/2021.15/lib/libccl.so.1.0").as_deref(), Some("2021.15"));
        assert_eq!(version("lib/libsycl.so.8"), None);
    }
}
