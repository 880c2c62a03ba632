//! One tensor of an example: its shape, and where its elements lie in memory.

use std::sync::OnceLock;

use super::{Domain, Elements, ValueKind, mix};
use crate::base::dtype::DType;
use crate::base::text::join;
use crate::case::recipe::{Fill, Layout, Recipe, TensorRecipe};
use crate::case::{Arg, Layouts, Role, Tolerance, Values};
use crate::expr::{Invalid, Scope, Value};

/// No device holds more elements, and sums of such sizes stay far from overflow.
const MAX_EXTENT: u64 = 1 << 44;

#[derive(Clone, Debug)]
pub struct Tensor {
    /// The position of its arg among the case's args.
    pub arg: usize,
    pub member: Option<usize>,
    /// `x`, or `x[3]` in a list.
    pub name: String,
    pub role: Role,
    /// The dtype that the case gives it. A complex tensor is held as one of its parts, with a last dimension of 2.
    pub declared: DType,
    pub dtype: DType,
    pub shape: Vec<u64>,
    /// Strides count elements, not bytes.
    pub strides: Vec<u64>,
    pub len: u64,
    /// How many elements of memory the tensor spans, including the gaps between its elements.
    pub extent: u64,
    /// The alignment that the kernel is promised, in bytes.
    pub align: u64,
    /// The tensor's address modulo 256, or modulo `align` if that is more.
    pub offset: u64,
    /// The position of the input whose memory this output shares.
    pub alias: Option<usize>,
    pub tolerance: Tolerance<DType>,
    pub elements: Elements,
    /// The elements within each of its arg's regions.
    pub regions: Vec<Elements>,
    /// The cache of [`super::Example::contents`].
    pub(super) contents: OnceLock<Vec<u8>>,
}

impl Tensor {
    pub(super) fn new(position: usize, arg: &Arg, scope: &Scope, recipe: &Recipe) -> Result<Tensor, Invalid> {
        let name = scope.member.map_or_else(|| arg.name.clone(), |member| format!("{}[{member}]", arg.name));
        let outside = |message: String| Invalid::Outside(format!("{}: `{name}` {message}", arg.place));
        let default_entry = TensorRecipe::default();
        let entry = recipe.of_tensor(&name).unwrap_or(&default_entry);

        let declared = scope.get(&arg.dtype, Value::dtype)?;
        let dtype = declared.part().unwrap_or(declared);
        if dtype.is_packed() && arg.layouts == Layouts::Any {
            return Err(Invalid::Case(format!("{}: a tensor of {dtype} is contiguous", arg.place)));
        }
        let dim = |dim| scope.get(dim, Value::int)?.try_into().map_err(|_| outside("has a negative dimension".into()));
        let mut shape: Vec<u64> = arg.shape.iter().map(dim).collect::<Result<_, _>>()?;
        if entry.layout != Layout::default() && !allows_layout(arg, &entry.layout, shape.len()) {
            return Err(outside("cannot have this layout".into()));
        }
        let (mut strides, mut extent) =
            strides_and_extent(&shape, &entry.layout).ok_or_else(|| outside("is too large".into()))?;
        if declared != dtype {
            (strides, extent) = (strides.into_iter().map(|stride| 2 * stride).chain([1]).collect(), 2 * extent);
            shape.push(2);
        }
        let len = shape.iter().product();

        let align = arg.align.as_ref().map_or(Ok(16), |align| scope.get(align, Value::int))? as u64;
        if !align.is_power_of_two() || align > 512 {
            return Err(Invalid::Case(format!("{}: `align` is a power of two up to 512", arg.place)));
        }
        let (align, offset) = (align.max(declared.size() as u64), entry.offset.unwrap_or(0));
        if offset >= 256 || !offset.is_multiple_of(align) {
            return Err(outside(format!("cannot start at offset {offset}: it is aligned to {align} bytes")));
        }

        let row = shape.last().copied().unwrap_or(1);
        let domain = |values: &Values| match Domain::new(values, dtype, [row, len], scope)? {
            None if len > 0 => Err(outside(format!("has no legal {dtype} values"))),
            domain => Ok(domain.unwrap_or(Domain::zero(dtype))),
        };
        // The seed depends on the name, so that adding a tensor to a case leaves the others as they were.
        let seed = entry.seed.unwrap_or(arg.name.bytes().fold(recipe.seed, |seed, byte| mix(seed, byte.into())));
        let seed = mix(seed, scope.member.unwrap_or(0) as u64);
        let mut own = domain(&arg.values)?;
        if let Some(formula) = &arg.sentinel {
            own.sentinel = Some(domain(&Values::Constant(formula.clone()))?.low);
            if !own.is_unordered() && own.kind != ValueKind::Distinct || own.kind == ValueKind::Coords {
                return Err(Invalid::Case(format!("{}: these `values` cannot have a sentinel", formula.place)));
            }
        }
        let elements = Elements::new(own, entry, seed, len, row);
        // Regions mostly mark padding that a kernel must ignore, so by default they hold extreme values.
        let region_entry = TensorRecipe { fill: entry.fill.or(Some(Fill::Edges)), ..entry.clone() };
        let region = |values| Ok(Elements::new(domain(values)?, &region_entry, seed, len, row));
        let regions = arg.regions.iter().map(|(_, values)| region(values)).collect::<Result<Vec<_>, Invalid>>()?;

        if let Some(data) = entry.data.as_ref().filter(|data| data.len() as u64 != len) {
            return Err(outside(format!("has {len} elements, but its `data` has {}", data.len())));
        }
        let uses_list_entry = scope.member.is_some() && !recipe.tensors.contains_key(&name);
        if let Some(at) = entry.plant.keys().find(|at| at.0.start >= len && at.0.start > 0 && !uses_list_entry) {
            return Err(outside(format!("has {len} elements, and none at {at}")));
        }
        let legal = |value| regions.iter().chain([&elements]).any(|elements| elements.domain.contains(value));
        if let Some(value) = entry.data.iter().flatten().chain(entry.plant.values()).find(|value| !legal(**value)) {
            return Err(outside(format!("cannot hold {value}: it is not among its `values`")));
        }

        let tolerance = match &arg.tolerance {
            // These are indices and counts, for which a tolerance of the whole case's is not meant.
            _ if arg.inherits_tolerance && !dtype.is_float() && dtype.size() >= 4 => Tolerance::Exact,
            Tolerance::Rounding(None) if !dtype.is_float() || dtype.is_code() => Tolerance::Exact,
            Tolerance::Rounding(compute) => {
                Tolerance::Rounding(compute.as_ref().map(|compute| scope.get(compute, Value::dtype)).transpose()?)
            }
            &Tolerance::Ulp(ulp) => Tolerance::Ulp(ulp),
            &Tolerance::Near { rtol, atol } => Tolerance::Near { rtol, atol },
            Tolerance::Exact => Tolerance::Exact,
        };
        Ok(Tensor {
            arg: position,
            member: scope.member,
            name,
            role: arg.role,
            declared,
            dtype,
            shape,
            strides,
            len,
            extent,
            align,
            offset,
            alias: None,
            tolerance,
            elements,
            regions,
            contents: OnceLock::new(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.offset(self.extent + u64::from(self.dtype.is_packed()))
    }

    /// The sizes and the strides as the case gives them: for a complex tensor, in complex elements.
    pub fn declared_dims(&self) -> (&[u64], Vec<u64>) {
        let (rank, parts) = if self.declared == self.dtype { (self.shape.len(), 1) } else { (self.shape.len() - 1, 2) };
        (&self.shape[..rank], self.strides[..rank].iter().map(|stride| stride / parts).collect())
    }

    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
            if self.len > 0 && *size > 1 && *stride != expected {
                return false;
            }
            expected *= size;
        }
        true
    }

    /// Whether `elements` alone gives every element, with no region or broadcast to consider.
    pub fn is_plain(&self) -> bool {
        self.regions.is_empty()
            && self.elements.domain.kind != ValueKind::Formula
            && (self.len == 0 || !self.strides.contains(&0))
    }

    /// Whether this is an input whose elements can be changed one by one.
    pub fn can_vary(&self) -> bool {
        self.role.is_input()
            && self.len > 0
            && self.elements.domain.is_unordered()
            && !self.elements.domain.is_constant()
    }

    /// Whether the tensor can be filled and checked without the host ever holding all of it.
    pub fn is_streamable(&self) -> bool {
        self.is_contiguous()
            && !self.dtype.is_packed()
            && self.regions.is_empty()
            && (!self.role.is_input() || self.elements.has_palette())
    }

    pub fn coordinates(&self, mut index: u64) -> Vec<u64> {
        let mut coordinates = vec![0; self.shape.len()];
        for (coordinate, size) in coordinates.iter_mut().zip(&self.shape).rev() {
            (index, *coordinate) = (index / size.max(&1), index % size.max(&1));
        }
        coordinates
    }

    /// Converts coordinates to a row-major index.
    pub fn index(&self, coordinates: &[i64]) -> Result<u64, String> {
        let dims = coordinates.iter().map(|coordinate| *coordinate as u64).zip(&self.shape);
        if coordinates.len() != self.shape.len() || dims.clone().any(|(coordinate, size)| coordinate >= *size) {
            return Err(format!("`{}` has shape {:?}, and no element {coordinates:?}", self.name, self.shape));
        }
        Ok(dims.fold(0, |index, (coordinate, size)| index * size + coordinate))
    }

    /// Names an element by its coordinates, as in `x[1,2]`.
    pub fn element_name(&self, index: u64) -> String {
        let mut coordinates = self.coordinates(index);
        let part = coordinates.pop_if(|_| self.declared != self.dtype).map_or("", |part| [".re", ".im"][part as usize]);
        match coordinates.is_empty() {
            true => format!("{}{part}", self.name),
            false => format!("{}[{}]{part}", self.name, join(coordinates, ",")),
        }
    }

    /// Converts a row-major index to an offset in memory, counted in elements.
    pub fn position(&self, mut index: u64) -> u64 {
        self.shape.iter().zip(&self.strides).rev().fold(0, |position, (size, stride)| {
            let coordinate = index % size;
            index /= size;
            position + coordinate * stride
        })
    }

    /// Returns the first row-major index that shares its memory with `index`.
    pub(super) fn unbroadcast(&self, index: u64) -> u64 {
        if !self.strides.contains(&0) {
            return index;
        }
        let dims = self.coordinates(index).into_iter().zip(&self.shape).zip(&self.strides);
        dims.fold(0, |index, ((coordinate, size), stride)| index * size + if *stride == 0 { 0 } else { coordinate })
    }
}

fn allows_layout(arg: &Arg, layout: &Layout, rank: usize) -> bool {
    let is_absent_or_full = |len: usize| len == 0 || len == rank;
    arg.layouts == Layouts::Any
        && is_absent_or_full(layout.order.len())
        && (layout.order.is_empty() || (0..rank).all(|dim| layout.order.contains(&dim)))
        && is_absent_or_full(layout.step.len())
        && !layout.step.contains(&0)
        && is_absent_or_full(layout.pad.len())
        && layout.broadcast.iter().all(|dim| *dim < rank && arg.role == Role::In)
}

/// Returns `None` if the tensor would be larger than [`MAX_EXTENT`].
fn strides_and_extent(shape: &[u64], layout: &Layout) -> Option<(Vec<u64>, u64)> {
    shape.iter().try_fold(1u64, |len, size| len.checked_mul(*size.max(&1)).filter(|len| *len <= MAX_EXTENT))?;
    let mut strides = vec![0; shape.len()];
    let mut inner = 1u64;
    for depth in (0..shape.len()).rev() {
        let dim = layout.order.get(depth).copied().unwrap_or(depth);
        if !layout.broadcast.contains(&dim) {
            strides[dim] = inner.checked_mul(layout.step.get(dim).copied().unwrap_or(1))?;
            let pad = inner.checked_mul(layout.pad.get(dim).copied().unwrap_or(0))?;
            inner = strides[dim].checked_mul(shape[dim].max(1))?.checked_add(pad).filter(|end| *end <= MAX_EXTENT)?;
        }
    }
    let last: u64 = shape.iter().zip(&strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum();
    Some((strides, if shape.contains(&0) { 0 } else { last + 1 }))
}
