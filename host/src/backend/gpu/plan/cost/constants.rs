//! The model's constants. `fitted.rs` names them: to add one, write it there with a guess, and run `cargo xtask fit`.

use oxgemm_core::kernel::{Family, VARIANTS};

/// Takes groups of shared constants, and then for each family a default row and its kernels' own rows.
macro_rules! constants {
    ($($group:ident { $($name:ident: $value:literal),* })*;
     $($family:ident [$($default:literal),*] { $($($kernel:ident)|+: [$($own:literal),*]),* })*) => {
        $(#[expect(non_camel_case_types)] #[derive(Clone)] pub(super) struct $group { $(pub $name: f64),* })*

        /// The shared constants, and a row for each of [`VARIANTS`] whose meaning depends on its family.
        #[derive(Clone)]
        pub struct Constants { $(pub(super) $group: $group,)* pub(super) kernels: [[f64; 4]; VARIANTS.len()] }

        impl Constants {
            /// Those that the planner uses.
            #[allow(clippy::approx_constant, reason = "a fitted value may happen to look like one")]
            pub const FITTED: &Self = &{
                let (mut kernels, mut row) = ([[1.0; 4]; VARIANTS.len()], 0);
                while row < kernels.len() {
                    let own: &[f64] = match VARIANTS[row].family {
                        $($(_ if $(VARIANTS[row].name.eq_ignore_ascii_case(stringify!($kernel)))||+ => &[$($own),*],)*)*
                        $(Family::$family => &[$($default),*],)*
                        _ => &[],
                    };
                    kernels[row].split_at_mut(own.len()).0.copy_from_slice(own);
                    row += 1;
                }
                Self { $($group: $group { $($name: $value),* },)* kernels }
            };

            /// Each shared constant with its group and name, and the kernels' rows.
            pub fn parts(&mut self) -> (Vec<([&'static str; 2], &mut f64)>, &mut [[f64; 4]]) {
                (vec![$($(([stringify!($group), stringify!($name)], &mut self.$group.$name),)*)*], &mut self.kernels)
            }
        }
    };
}
include!("fitted.rs");
