//! Asks Linux for short time slices. A thread gets no more CPU that way, but gets it sooner when it wakes.
//!
//! Each yield costs a thread the rest of its slice. With the usual slices, a stage that had been looking for work
//! would wait for milliseconds behind others once it had some.

use libc::{SCHED_OTHER, SYS_sched_getattr, SYS_sched_setattr, sched_attr, syscall};

/// Shorter still, members that share their cores interrupt each other too often. Kernels before 6.12 ignore it.
const SLICE_NS: u64 = 300_000;

/// For the calling thread. It keeps the priority that the operator chose, and a refusal changes nothing.
pub fn shorten() {
    let Some(mut attributes) = read().filter(|it| it.sched_policy == SCHED_OTHER as u32) else { return };
    attributes.sched_runtime = SLICE_NS;
    // SAFETY: the kernel reads only as many bytes as it wrote to `attributes`.
    unsafe { syscall(SYS_sched_setattr, 0, &raw const attributes, 0) };
}

fn read() -> Option<sched_attr> {
    // SAFETY: it holds only integers, and the kernel writes no more than the size that it is given.
    unsafe {
        let mut attributes: sched_attr = std::mem::zeroed();
        (syscall(SYS_sched_getattr, 0, &raw mut attributes, size_of::<sched_attr>(), 0) == 0)
            .then_some(attributes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_priority_stays() {
        let nice = std::thread::spawn(|| {
            rustix::process::setpriority_process(None, 19).unwrap();
            shorten();
            read().unwrap().sched_nice
        });
        assert_eq!(nice.join().unwrap(), 19);
    }
}
