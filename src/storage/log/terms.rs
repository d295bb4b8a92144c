//! The term of every entry in the log, as one pair per leader.

use crate::protocol::{Malformed, Put, Reader};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Each term's first index, and the term. Never empty: it begins just before the log's first entry.
    runs: Vec<(u64, u64)>,
    last_index: u64,
}

impl Terms {
    /// An empty log that follows this entry.
    pub fn after(index: u64, term: u64) -> Self {
        Self { runs: vec![(index, term)], last_index: index }
    }

    pub fn first_index(&self) -> u64 {
        self.runs[0].0 + 1
    }

    pub fn last_index(&self) -> u64 {
        self.last_index
    }

    pub fn get(&self, index: u64) -> Option<u64> {
        let run = self.runs.partition_point(|(first, _)| *first <= index).checked_sub(1)?;
        (index <= self.last_index).then(|| self.runs[run].1)
    }

    /// Adds an entry in place of any at or after its index. False if that would leave a gap.
    #[must_use]
    pub fn push(&mut self, index: u64, term: u64) -> bool {
        if !(self.first_index()..=self.last_index + 1).contains(&index) {
            return false;
        }
        while self.runs.pop_if(|(first, _)| *first >= index).is_some() {}
        if self.runs.last().is_none_or(|(_, last)| *last != term) {
            self.runs.push((index, term));
        }
        self.last_index = index;
        true
    }

    /// Makes the log begin after `index`, unless it begins later already.
    pub fn forget_through(&mut self, index: u64) {
        if let Some(term) = self.get(index) {
            self.runs.retain(|(first, _)| *first > index);
            self.runs.insert(0, (index, term));
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.last_index);
        out.put_list(&self.runs, |out, (first, term)| {
            out.put_u64(*first);
            out.put_u64(*term);
        });
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let last_index = reader.u64()?;
        let runs = reader.list(|reader| Ok((reader.u64()?, reader.u64()?)))?;
        let is_sound = runs.is_sorted_by(|a, b| a.0 < b.0)
            && runs.last().is_some_and(|(first, _)| *first <= last_index)
            && last_index < u64::MAX / 2;
        is_sound.then_some(Self { runs, last_index }).ok_or(Malformed)
    }
}
