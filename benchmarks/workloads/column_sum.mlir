// A sum down the columns, which is across the order of memory.

!matrix = tensor<4096x4096xf32>
!per_column = tensor<4096xf32>

func.func @column_sum(%x: !matrix) -> !per_column {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !per_column
  %zeros = linalg.fill ins(%zero : f32) outs(%space : !per_column) -> !per_column
  %sums = linalg.reduce { arith.addf } ins(%x : !matrix) outs(%zeros : !per_column) dimensions = [0]
  return %sums : !per_column
}
