//! The two numbers by which the format changes.

use serde_json::Value;

/// It rises only for a change that passing over unknown parts can't carry.
pub const VERSION: u32 = 1;

/// Rewrites a whole record of one version as a record of the next.
pub type Migration = fn(&mut Value);

/// The first leads from version 1 to 2. Its length makes a new version bring its migration.
pub(super) const MIGRATIONS: [Migration; VERSION as usize - 1] = [];

/// Which events and enumeration values a gpudog knows. The first release is revision 0.
pub type Revision = u32;

/// It rises in each release that adds one, which `schema` marks with `since`.
pub const REVISION: Revision = 1;
