MEMORY {
    ROM (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(Reset_Handler)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > ROM
    .text : { *(.text .text.*) } > ROM
    .rodata : { *(.rodata .rodata.*) } > ROM
    .ARM.exidx : { *(.ARM.exidx*) } > ROM
    .ramcode : ALIGN(4) { data_start = .; *(.ramcode) . = ALIGN(4); } > RAM AT > ROM
    .data : ALIGN(4) { *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > ROM
    .bss (NOLOAD) : { *(.bss .bss.* COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_load = LOADADDR(.ramcode);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
