//! The sizes of the caches, from which blocks are cut.

use once_cell::race::OnceBox;

/// The sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
    /// As much of the shared last-level cache as a call can count on.
    pub l3: usize,
    /// Whether software prefetch speeds up a contiguous stream. It does on Xeons and Zen 3, but Zen 4 loses a quarter.
    pub streams_need_prefetch: bool,
}

impl Caches {
    /// Those of this processor, asked for once. The bounds guard against what a virtual machine may say, and cap the
    /// packing memory.
    pub fn get() -> Self {
        static CACHES: OnceBox<Caches> = OnceBox::new();
        *CACHES.get_or_init(|| {
            Box::new(Caches {
                l1: data_cache(1).unwrap_or(32 << 10).clamp(16 << 10, 128 << 10),
                l2: data_cache(2).unwrap_or(1 << 20).clamp(256 << 10, 2 << 20),
                l3: data_cache(3).unwrap_or(16 << 20).clamp(4 << 20, 32 << 20),
                streams_need_prefetch: !is_zen_4_or_later(),
            })
        })
    }
}

fn is_zen_4_or_later() -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::simd::avx512::is_available() && crate::simd::avx512::is_amd();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(target_arch = "x86_64")]
fn data_cache(level: u8) -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let cache =
        caches.find(|cache| cache.level() == level && cache.cache_type() != raw_cpuid::CacheType::Instruction)?;
    Some(cache.sets() * cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size())
}

/// What Linux says. Other systems get the defaults.
#[cfg(not(target_arch = "x86_64"))]
fn data_cache(level: u8) -> Option<usize> {
    (0..4).find_map(|index| {
        let folder = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
        let read = |name: &str| std::fs::read_to_string(format!("{folder}/{name}")).ok();
        (read("level")?.trim().parse() == Ok(level) && read("type")?.trim() != "Instruction").then_some(())?;
        read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    })
}
