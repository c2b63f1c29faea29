//! Users' names.

use crate::model::Text;

/// It blocks while a directory service hangs.
pub fn name(uid: u32) -> Text {
    match uzers::get_user_by_uid(uid) {
        Some(user) => Text::from_bytes(user.name().as_encoded_bytes()),
        None => uid.to_string().into(),
    }
}
