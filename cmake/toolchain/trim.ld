/* Sections that no program reads. On MIPS, .pdr is a tenth of the file. */
SECTIONS { /DISCARD/ : { *(.pdr) *(.comment) *(.eh_frame) *(.ARM.exidx*) *(.ARM.extab*) } }
INSERT AFTER .text;
