//! Collectives with operands, as calls into oneCCL.

use oneccl_sys::{
    Collective, Communicator, Error, Grouping, Operand, Release, Request, Stream, Transfer,
};
use p2pfuzz_schedule::{
    CollectiveKind, Device, Dtype, Exclusion, Feature, Reduction, TorchRelease,
};

use super::RELEASE_2022;
use super::buffers::Buffers;
use super::posting::datatype;
use crate::protocol;

/// How oneCCL turns down an average that none of its GPU kernels takes. Which ones they do depends
/// on the size, the alignment and the settings.
pub(super) const NO_AVERAGE: &str = "average operation is not supported";
const FIRST_WITH_AVERAGE: Release = Release([2021, 16, 0]);

pub(super) fn features(release: Release, device: Device) -> Vec<Feature> {
    use Reduction::{Avg, Max, Min, Product, Sum};
    let mut features: Vec<_> =
        CollectiveKind::ALL.iter().copied().map(Feature::Collective).collect();
    features.push(Feature::OutOfPlace);
    features.extend(Feature::reductions(&[Sum, Product, Min, Max], Dtype::BASIC));
    if device.is_gpu() && release >= FIRST_WITH_AVERAGE {
        let dtypes =
            Dtype::BASIC.iter().filter(|dtype| dtype.size() > 1 || release >= RELEASE_2022);
        features.extend(dtypes.map(|&dtype| Feature::Reduction(Avg, dtype)));
    }
    features
}

/// What the [`features`] can't say.
pub(super) fn exclusion(release: Release, device: Device) -> Option<Exclusion> {
    let is_lacking = device.is_gpu() && (FIRST_WITH_AVERAGE..RELEASE_2022).contains(&release);
    let reason = format!("the `reduce` of oneCCL {release} has no average");
    is_lacking.then(|| Exclusion::new("reduce, op=avg", reason))
}

/// A rank's place in a communicator, and what it posts with.
pub(super) struct Member<'a> {
    pub communicator: &'a Communicator,
    pub rank: u32,
    pub size: u32,
    pub stream: &'a Stream,
    pub buffers: &'a Buffers,
    pub as_torch: Option<TorchRelease>,
}

impl<'a> Member<'a> {
    /// Posts a call that uses only the [`features`].
    pub fn post(&self, call: &protocol::Collective) -> Result<Request, Error> {
        let first = call.input.as_ref().or(call.output.as_ref()).expect("a call has an operand");
        let last = call.output.as_ref().unwrap_or(first);
        let (input, output) = (self.operand(first), self.operand(last));
        let root = call.group_root.unwrap_or_default();
        let reduction = reduction(call.reduction.unwrap_or(Reduction::Sum));
        let splits = call.sending.as_deref().zip(call.receiving.as_deref());
        let collective = match (call.kind, splits) {
            (CollectiveKind::AllToAll, None) => Collective::AllToAll { input, output },
            (CollectiveKind::AllToAll, Some((sending, receiving))) => {
                if self.as_torch.is_some_and(TorchRelease::sends_splits_in_a_group) {
                    let sends = self.parts(first, sending, true);
                    return self.exchange(sends, self.parts(last, receiving, false));
                }
                let counts = |splits: &[u64]| splits.iter().map(|&count| count as usize).collect();
                let (sending, receiving) = (counts(sending), counts(receiving));
                Collective::AllToAllV { input, output, sending, receiving }
            }
            (CollectiveKind::AllGather, _) => Collective::AllGather { input, output },
            (CollectiveKind::Broadcast, _) => Collective::Broadcast { data: input, root },
            (CollectiveKind::AllReduce, _) => Collective::AllReduce { input, output, reduction },
            (CollectiveKind::ReduceScatter, _) => {
                Collective::ReduceScatter { input, output, reduction }
            }
            (CollectiveKind::Reduce, _) => Collective::Reduce { input, output, reduction, root },
            (CollectiveKind::Gather, _) => return self.gather_or_scatter(first, last, root, true),
            (CollectiveKind::Scatter, _) => {
                return self.gather_or_scatter(last, first, root, false);
            }
        };
        self.communicator.collective(self.stream, &collective, datatype(first.dtype))
    }

    /// One group with a send and a receive for each member, less the empty ones.
    fn exchange(&self, sends: Vec<Transfer>, receives: Vec<Transfer>) -> Result<Request, Error> {
        let by_peer = sends.into_iter().zip(receives).flat_map(|(send, receive)| [send, receive]);
        let transfers = by_peer.filter(|transfer| !transfer.bytes.is_empty());
        self.communicator.post(self.stream, transfers, Grouping::Once)
    }

    /// oneCCL has neither, so like torch this sends and receives, and the root copies its own
    /// part. `own` is each member's operand, and `all` the root's long one.
    fn gather_or_scatter(
        &self,
        own: &protocol::Operand,
        all: &protocol::Operand,
        root: u32,
        is_gather: bool,
    ) -> Result<Request, Error> {
        let grouping = if self.as_torch.is_some() { Grouping::Once } else { Grouping::None };
        if self.rank != root {
            let transfer = self.transfer(own, own.offset, own.len, is_gather, root);
            return self.communicator.post(self.stream, [transfer], grouping);
        }
        let counts = vec![own.len / own.dtype.size(); self.size as usize];
        let mut others = self.parts(all, &counts, !is_gather);
        let Transfer { memory, bytes, .. } = others.remove(root as usize);
        let (own, part) = (self.operand(own), Operand::new(memory, bytes));
        let (from, to) = if is_gather { (own, part) } else { (part, own) };
        let mut request = self.communicator.post(self.stream, others, grouping)?;
        request.add_copy(self.stream, &from, &to)?;
        Ok(request)
    }

    /// A send or a receive for each member's part of `operand`.
    fn parts(&self, operand: &protocol::Operand, counts: &[u64], send: bool) -> Vec<Transfer<'a>> {
        let (mut parts, mut offset) = (Vec::new(), operand.offset);
        for (count, peer) in counts.iter().zip(0..) {
            let len = count * operand.dtype.size();
            parts.push(self.transfer(operand, offset, len, send, peer));
            offset += len;
        }
        parts
    }

    fn transfer(
        &self,
        operand: &protocol::Operand,
        offset: u64,
        len: u64,
        send: bool,
        peer: u32,
    ) -> Transfer<'a> {
        let (memory, bytes) = self.buffers.locate(operand.slot, offset, len);
        Transfer { send, memory, bytes, datatype: datatype(operand.dtype), peer }
    }

    fn operand(&self, operand: &protocol::Operand) -> Operand<'a> {
        let (memory, bytes) = self.buffers.locate(operand.slot, operand.offset, operand.len);
        Operand::new(memory, bytes)
    }
}

fn reduction(reduction: Reduction) -> oneccl_sys::Reduction {
    match reduction {
        Reduction::Sum => oneccl_sys::Reduction::Sum,
        Reduction::Product => oneccl_sys::Reduction::Product,
        Reduction::Min => oneccl_sys::Reduction::Min,
        Reduction::Max => oneccl_sys::Reduction::Max,
        Reduction::Avg => oneccl_sys::Reduction::Avg,
        other => unreachable!("`op {other}` is not among the features"),
    }
}
