// A transpose whose rows are a power of two apart, which is the worst case for a cache.

!matrix = tensor<4096x4096xf32>

func.func @transpose(%x: !matrix) -> !matrix {
  %space = tensor.empty() : !matrix
  %y = linalg.transpose ins(%x : !matrix) outs(%space : !matrix) permutation = [1, 0]
  return %y : !matrix
}
