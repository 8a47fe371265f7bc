kiln_component(passes
  USES analysis ir
  PRIVATE fmt::fmt)
