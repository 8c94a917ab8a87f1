/* Gathers the kernels' __shared__ variables, which are their only local statics, so that each
   launch can fill them with junk. */
SECTIONS {
  .bss.shared : ALIGN(64) {
    HIDDEN(shared_memory_begin = .);
    *(.bss._ZZN7halfulp4cuda* .bss._ZZNK7halfulp4cuda*)
    . = ALIGN(64);
    HIDDEN(shared_memory_end = .);
  }
}
INSERT BEFORE .bss;
