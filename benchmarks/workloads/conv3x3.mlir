// A layer of a residual network: a 3x3 convolution that keeps the image's size, then ReLU.
!images = tensor<8x64x56x56xf32>
!framed = tensor<8x64x58x58xf32>
!filter = tensor<64x64x3x3xf32>

func.func @conv3x3(%images: !images, %filter: !filter) -> !images {
  %zero = arith.constant 0.0 : f32
  %framed = tensor.pad %images low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%image: index, %channel: index, %row: index, %column: index):
      tensor.yield %zero : f32
  } : !images to !framed
  %space = tensor.empty() : !images
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !images) -> !images
  %sums = linalg.conv_2d_nchw_fchw
      {strides = dense<1> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
      ins(%framed, %filter : !framed, !filter) outs(%nothing : !images) -> !images
  %positive = arith.maximumf %sums, %nothing : !images
  return %positive : !images
}
