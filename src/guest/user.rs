//! The user that commands run as. A static program can't use the C library's lookups.

use super::protocol::Accounts;
use super::{files, sys};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The default is the guest's own user.
#[derive(Default)]
pub struct User {
    /// The uid and gid, if they are not the guest's own.
    pub other_ids: Option<(u32, u32)>,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

/// An agent that is root can put anything in place of these files.
const MAX_TABLE_BYTES: u64 = 4 << 20;
/// The kernel's limit.
const MAX_GROUPS: usize = 65_535;

type Table = Vec<Vec<String>>;

/// The account files, as they were before any command ran.
static AT_START: OnceLock<Accounts> = OnceLock::new();

/// A file counts as empty unless it is a regular one.
fn read_accounts() -> Accounts {
    let [users, groups] = ["/etc/passwd", "/etc/group"].map(|path| {
        let mut bytes = Vec::new();
        if let Ok(file) = files::open_regular(path.as_ref(), File::options().read(true)) {
            let _ = file.take(MAX_TABLE_BYTES).read_to_end(&mut bytes);
        }
        bytes
    });
    Accounts { users, groups }
}

pub fn initial_accounts() -> &'static Accounts {
    AT_START.get_or_init(read_accounts)
}

/// Takes a fork's initial accounts from its parent. Call it before any lookup.
pub fn inherit_accounts(accounts: Accounts) {
    let _ = AT_START.set(accounts);
}

/// The rows of a colon-separated table.
fn rows(bytes: &[u8]) -> Table {
    String::from_utf8_lossy(bytes)
        .lines()
        .filter(|line| line.matches(':').count() >= 3 && !line.contains('\0'))
        .map(|line| line.splitn(7, ':').map(String::from).collect())
        .collect()
}

/// The users and the groups. The initial rows come first, so that the image's own can't be removed
/// or redefined. Later additions are seen too.
fn tables() -> [Table; 2] {
    let now = read_accounts();
    let at_start = AT_START.get_or_init(|| now.clone());
    [(&at_start.users, &now.users), (&at_start.groups, &now.groups)]
        .map(|(at_start, now)| rows(at_start).into_iter().chain(rows(now)).collect())
}

/// The numeric id for a name or number, and its row if it has one.
fn look_up<'a>(table: &'a [Vec<String>], key: &str) -> io::Result<(u32, Option<&'a [String]>)> {
    let row = table.iter().find(|row| row[0] == key || row[2] == key);
    let id = row.map_or(key, |row| &row[2]).parse();
    let id = id.map_err(|_| io::Error::other(format!("the image has no user or group {key:?}")))?;
    Ok((id, row.map(Vec::as_slice)))
}

impl User {
    /// Finds the user, and gives the guest its supplementary groups.
    pub fn find_and_join_groups(spec: &str) -> io::Result<Self> {
        let user = Self::find(spec)?;
        if user.other_ids.is_some() {
            sys::set_groups(&user.groups)?;
        }
        Ok(user)
    }

    /// Parses `user` or `user:group` as Docker does.
    pub fn find(spec: &str) -> io::Result<Self> {
        let own = (sys::geteuid(), sys::getegid());
        let own_spec = format!("{}:{}", own.0, own.1);
        let wanted = if spec.is_empty() { &own_spec } else { spec };
        let (name, group) = wanted.split_once(':').unwrap_or((wanted, ""));

        let [users, groups] = tables();
        let (uid, row) = look_up(&users, name)?;
        let group = match group {
            "" => row.map_or("0", |row| &row[3]),
            named => named,
        };
        let ids = (uid, look_up(&groups, group)?.0);
        let name = row.map_or(name, |row| &row[0]);
        let supplementary = groups
            .iter()
            .filter(|group| group[3].split(',').any(|member| member == name))
            .filter_map(|group| group[2].parse().ok())
            .filter(|id| *id != u32::MAX)
            .take(MAX_GROUPS);
        Ok(Self {
            groups: BTreeSet::from_iter(supplementary.chain([ids.1])).into_iter().collect(),
            other_ids: (ids != own).then_some(ids),
            home: row.and_then(|row| row.get(5)).map_or("/", |home| home).into(),
        })
    }

    /// Runs `work` with this user's file permissions.
    pub fn as_user<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some((uid, gid)) = self.other_ids else {
            return work();
        };
        sys::setfsgid(gid);
        sys::setfsuid(uid);
        let result = work();
        sys::setfsuid(sys::geteuid());
        sys::setfsgid(sys::getegid());
        result
    }

    /// Makes this user the owner of a file that the guest created.
    pub fn chown(&self, path: &Path) -> io::Result<()> {
        match self.other_ids {
            Some((uid, gid)) => lchown(path, Some(uid), Some(gid)),
            None => Ok(()),
        }
    }
}
