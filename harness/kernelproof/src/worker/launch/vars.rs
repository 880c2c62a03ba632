//! An example's variables as Rust values.

use super::{Misuse, Result};
use crate::base::dtype::DType;
use crate::base::text::unknown;
use crate::expr::{Value, Vars};

/// A type that a variable can be read as: any integer or float, `bool`, `String`, [`DType`], or a `Vec` of those.
pub trait FromVar: Sized {
    #[doc(hidden)]
    fn from_var(value: Opaque) -> Result<Self, String>;
}

/// This keeps [`Value`] out of the public interface, so that no other crate can implement [`FromVar`].
pub struct Opaque<'a>(&'a Value);

pub(super) fn read<T: FromVar>(vars: &Vars, name: &str) -> Result<T> {
    let value = vars.get(name).ok_or_else(|| Misuse(unknown("variable", name, vars.keys().map(String::as_str))))?;
    Ok(T::from_var(Opaque(value)).map_err(|cause| format!("the variable `{name}`: {cause}"))?)
}

macro_rules! from_var {
    ($($type:ty),* => |$value:ident| $convert:expr) => {$(
        impl FromVar for $type {
            fn from_var(Opaque($value): Opaque) -> Result<Self, String> {
                $convert
            }
        }
    )*};
}

from_var!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize => |value| {
    i128::from(value.int()?).try_into().map_err(|_| format!("{value} does not fit in {}", std::any::type_name::<Self>()))
});
from_var!(f32 => |value| value.float().map(|value| value as f32));
from_var!(f64 => |value| value.float());
from_var!(bool => |value| value.truth());
from_var!(DType => |value| value.dtype());
from_var!(String => |value| Ok(value.to_string()));

impl<T: FromVar> FromVar for Vec<T> {
    fn from_var(Opaque(value): Opaque) -> Result<Self, String> {
        value.members().iter().map(|member| T::from_var(Opaque(member))).collect()
    }
}
