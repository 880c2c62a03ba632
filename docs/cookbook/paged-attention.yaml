# No two sequences share a page, and a slot that no sequence has reached may hold anything.
source: paged-attention.cu
vars: {BUG: [0, 1], batch: 1..=3, pages: 1..=3, spare: 0..=4, pool: batch * pages + spare}
args:
  len: {dtype: i32, shape: [batch], values: 1..=4 * pages}
  table: {dtype: i32, shape: [batch, pages], values: {distinct: 0..pool}}
  q: {dtype: f32, shape: [batch, 32]}
  k: {dtype: f32, shape: [pool, 4, 32]}
  v:
    dtype: f32
    shape: [pool, 4, 32]
    regions:
      - where: "!any(b, batch, any(p, pages, table[b][p] == i[0] && 4 * p + i[1] < len[b]))"
        values: any
  out: {dtype: f32, shape: [batch, 32], role: out}
launch: attend<BUG><<<batch, 32>>>(q, k, v, table, len, out, pages)
reference: plain<<<batch, 32>>>(q, k, v, table, len, out, pages)
