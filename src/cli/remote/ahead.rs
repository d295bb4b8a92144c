//! Pipelining as an iterator adaptor.

use std::collections::VecDeque;
use std::iter;

const ITEMS_MAX: usize = 2048;
const BYTES_MAX: usize = 16 << 20;

/// Takes items well before they are asked for. If making an item sends a request and using it waits for
/// the reply, many requests are in flight at once. `bytes` tells how much memory an item will hold.
pub fn ahead<T>(items: impl Iterator<Item = T>, bytes: impl Fn(&T) -> usize) -> impl Iterator<Item = T> {
    let (mut items, mut taken, mut held) = (items.fuse(), VecDeque::new(), 0);
    iter::from_fn(move || {
        // Refilled by halves, so that requests leave in batches.
        if taken.len() <= ITEMS_MAX / 2 {
            while taken.len() < ITEMS_MAX
                && held < BYTES_MAX
                && let Some(item) = items.next()
            {
                held += bytes(&item);
                taken.push_back(item);
            }
        }
        taken.pop_front().inspect(|item| held -= bytes(item))
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn it_keeps_order_and_stays_within_both_bounds() {
        for (bytes, bound) in [(1, ITEMS_MAX), (BYTES_MAX / 4, 4), (BYTES_MAX * 2, 1)] {
            let made = Cell::new(0);
            let items = (0..10_000).inspect(|_| made.set(made.get() + 1));
            let leads = ahead(items, |_| bytes).enumerate().map(|(index, item)| {
                assert_eq!(index, item);
                made.get() - item
            });
            assert_eq!(leads.max(), Some(bound));
        }
    }
}
