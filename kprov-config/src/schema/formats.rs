//! The values of the `format` keyword. Each validates a string and normalizes it.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use kprov_core::net::{AddressRange, Mac};
use kprov_core::secret::{find_user_info, mask_url_credentials};
use kprov_core::size::Size;
use kprov_core::{Context, Error, Result};
use url::Url;

use crate::certificates;
use crate::document::read_text;
use crate::names::{self, build_value_error, ensure_valid, is_identifier};

/// Leaves space in a DNS name for the labels of a machine and of the cluster.
const MAX_DOMAIN_LENGTH: usize = 140;

/// Validates `input` and returns its canonical form. A string of an unknown `format` is unchanged.
pub fn normalize_string(format: &str, input: &str, base_directory: &Path) -> Result<String> {
    let text = input.trim();
    let validate_and_trim = |validate: fn(&str) -> Result<()>| validate(text).map(|()| text.to_owned());
    match format {
        "address-range" => Ok(text.parse::<AddressRange>()?.to_string()),
        "ca-certificates" if certificates::is_pem(text) => certificates::normalize_certificates(text.as_bytes()),
        "ca-certificates" => certificates::read_certificates(Path::new(&normalize_path(text, base_directory)?)),
        "certificate-name" => normalize_certificate_name(text),
        "cidr" => normalize_cidr(text),
        "dns-label" => validate_and_trim(names::validate_dns_label),
        "domain" => normalize_domain(text),
        "index" => validate_and_trim(validate_machine_index),
        "ipv4" => validate_and_trim(validate_ipv4_address),
        "keyword" => normalize_keyword(text),
        "label-key" => validate_and_trim(names::validate_label_key),
        "label-value" => validate_and_trim(names::validate_label_value),
        "mac" => Ok(text.parse::<Mac>()?.to_string()),
        "os" => normalize_os(text, base_directory),
        "package" => validate_and_trim(validate_package_name),
        "path" => normalize_path(text, base_directory),
        "registry-host" => validate_and_trim(names::validate_registry_host),
        "sha256" => normalize_sha256(text),
        "share" => normalize_count_or_percentage(text),
        "size" => Ok(text.parse::<Size>()?.to_string()),
        "ssh-keys" => read_ssh_keys(text, base_directory),
        "taint" => names::parse_taint(text).map(|_| text.to_owned()),
        "uri" => validate_and_trim(validate_url),
        "user" => validate_and_trim(names::validate_user_name),
        "version" => normalize_version(text),
        _ => Ok(input.to_owned()),
    }
}

/// Returns whether `text` may be a secret although its schema is not: a URL with credentials, or a pasted key.
pub fn is_possible_secret(text: &str) -> bool {
    let has_credentials = text
        .rsplit_once('@')
        .is_some_and(|(prefix, _)| prefix.replacen("://", "", 1).contains(':'));
    has_credentials || mask_url_credentials(text) != text || text.contains("PRIVATE KEY") || text.contains('\n')
}

/// The error does not quote `text`, which may contain a password.
pub fn validate_url(text: &str) -> Result<()> {
    let is_forbidden = |character: char| character.is_whitespace() || character.is_control();
    let is_valid = text.split_once("://").is_some_and(|(scheme, remainder)| {
        is_identifier(scheme, "+-.") && !remainder.is_empty() && !remainder.contains(is_forbidden)
    });
    if !is_valid {
        return Err(Error::bad_input("invalid URL").fix("start with a scheme such as https://, and use no spaces"));
    }
    Ok(())
}

/// Rejects user information that a URL parser would read as a host and port, and then quote in its error.
pub fn validate_user_info(url: &str) -> Result<()> {
    let user_info = url
        .split_once("://")
        .and_then(|(_, remainder)| find_user_info(remainder));
    if user_info.is_some_and(|user_info| user_info.contains(['/', '?', '#'])) {
        return Err(Error::bad_input("the password in the URL has a reserved character")
            .fix("percent-encode it: %2F for `/`, %3F for `?` and %23 for `#`"));
    }
    Ok(())
}

/// Returns the path that a `file://` URL names, or `None` if `text` has another scheme or none.
pub fn parse_file_url(text: &str) -> Result<Option<PathBuf>> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    if !scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("file")) {
        return Ok(None);
    }
    if let Ok(url) = Url::parse(text)
        && url.query().is_none()
        && url.fragment().is_none()
        && let Ok(path) = url.to_file_path()
    {
        return Ok(Some(path));
    }
    Err(
        Error::bad_input("the file URL does not name an absolute path on this host")
            .fix("use the form file:///DIRECTORY/FILE, with %3F for `?` and %23 for `#`, or use `os: PATH`"),
    )
}

fn validate_ipv4_address(text: &str) -> Result<()> {
    let is_valid = text.parse::<Ipv4Addr>().is_ok();
    ensure_valid(is_valid, text, "an IPv4 address", "use the form 10.0.0.5")
}

fn validate_machine_index(text: &str) -> Result<()> {
    let is_valid = text.parse::<u32>().is_ok() && !text.starts_with(['0', '+']);
    let fix = "number the machines of a pool from 1";
    ensure_valid(is_valid, text, "a machine index", fix)
}

fn validate_package_name(text: &str) -> Result<()> {
    let is_valid = is_identifier(text, "+-._:=~");
    ensure_valid(is_valid, text, "a package name", "list one package per item")
}

fn normalize_certificate_name(text: &str) -> Result<String> {
    let name = text.to_lowercase();
    names::validate_certificate_name(&name)?;
    Ok(name)
}

fn normalize_keyword(text: &str) -> Result<String> {
    ensure_valid(is_identifier(text, "-_."), text, "a name", "use one word")?;
    Ok(text.to_lowercase())
}

fn normalize_sha256(text: &str) -> Result<String> {
    let checksum = text.to_lowercase().trim_start_matches("sha256:").to_owned();
    let is_valid = checksum.len() == 64 && checksum.chars().all(|digit| digit.is_ascii_hexdigit());
    ensure_valid(is_valid, text, "a SHA-256 checksum", "use 64 hex digits")?;
    Ok(checksum)
}

fn normalize_count_or_percentage(text: &str) -> Result<String> {
    let number = text.trim_end_matches(['%', ' ']).parse::<u16>();
    let is_valid = number.is_ok_and(|number| number > 0);
    let fix = "use the form 2 or 20%";
    ensure_valid(is_valid, text, "a positive number or percentage", fix)?;
    Ok(text.replace(' ', ""))
}

fn normalize_version(text: &str) -> Result<String> {
    let lowercase = text.to_lowercase();
    let version = lowercase
        .strip_prefix('v')
        .filter(|suffix| suffix.starts_with(|first: char| first.is_ascii_digit()))
        .unwrap_or(&lowercase);
    let fix = "use the form 1.34 or 1.34.3";
    ensure_valid(is_identifier(version, ".+-_"), text, "a version", fix)?;
    Ok(version.to_owned())
}

fn normalize_cidr(text: &str) -> Result<String> {
    let cidr: Ipv4Net = text
        .parse()
        .map_err(|_| build_value_error(text, "an IPv4 CIDR", "use the form 192.168.200.0/24"))?;
    let fix = format!("did you mean `{}`?", cidr.trunc());
    ensure_valid(cidr == cidr.trunc(), text, "a network address", &fix)?;
    Ok(cidr.to_string())
}

fn normalize_domain(text: &str) -> Result<String> {
    let domain = text.to_lowercase().trim_end_matches('.').to_owned();
    let is_valid = names::is_domain(&domain) && domain.len() <= MAX_DOMAIN_LENGTH;
    let fix = format!("use up to {MAX_DOMAIN_LENGTH} letters, digits, hyphens and dots, as in k8s.test");
    ensure_valid(is_valid, &domain, "a DNS domain", &fix)?;
    Ok(domain)
}

fn normalize_path(text: &str, base_directory: &Path) -> Result<String> {
    ensure_valid(!text.is_empty(), text, "a path", "specify a file")?;
    let path = match Path::new(text).strip_prefix("~") {
        Ok(relative_path) => std::env::home_dir()
            .ok_or_else(|| Error::bad_input("cannot expand `~`: the home directory is unknown").fix("set HOME"))?
            .join(relative_path),
        Err(_) => base_directory.join(text),
    };
    format_absolute_path(&path)
}

fn format_absolute_path(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).context("finding the working directory")?;
    path.into_os_string()
        .into_string()
        .map_err(|_| Error::bad_input("the absolute path is not valid UTF-8"))
}

fn normalize_os(text: &str, base_directory: &Path) -> Result<String> {
    if let Some(path) = parse_file_url(text)? {
        return format_absolute_path(&path);
    }
    if text.contains("://") {
        return Err(Error::bad_input("an image URL needs a checksum").fix("use `os: { url: URL, sha256: SUM }`"));
    }
    let lowercase = text.to_lowercase();
    let image_extensions = [".qcow2", ".img", ".raw", ".ova"];
    if text.contains('/') || image_extensions.iter().any(|extension| lowercase.ends_with(extension)) {
        return normalize_path(text, base_directory);
    }
    Ok(lowercase.replace([' ', '_'], "-"))
}

/// Returns the `authorized_keys` lines in `text`, or in the file that it names. No error quotes the lines, which may be
/// a private key.
fn read_ssh_keys(text: &str, base_directory: &Path) -> Result<String> {
    const FIX: &str = "specify a public key, or the path of a .pub file";
    let is_inline = is_possible_secret(text) || text.contains(" AAAA") || has_key_type(text) && text.contains(' ');
    let content = if is_inline {
        text.to_owned()
    } else {
        read_text(Path::new(&normalize_path(text, base_directory)?))?
    };
    if content.contains("PRIVATE KEY") {
        return Err(Error::bad_input("expected an SSH public key, found a private key").fix(FIX));
    }
    let lines: Vec<&str> = content
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    if lines.is_empty() || !lines.iter().all(|line| is_authorized_key(line)) {
        return Err(Error::bad_input("invalid SSH public key").fix(FIX));
    }
    Ok(lines.join("\n"))
}

fn has_key_type(text: &str) -> bool {
    ["ssh-", "ecdsa-", "sk-"].iter().any(|prefix| text.starts_with(prefix))
}

fn is_authorized_key(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    let has_key = words
        .windows(2)
        .any(|pair| has_key_type(pair[0]) && pair[1].starts_with("AAAA") && is_identifier(pair[1], "+/="));
    has_key && !line.contains(|character: char| character.is_control() && character != '\t')
}
