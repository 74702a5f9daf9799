/* The code between a patched function and the library's C; see glue.h.
 *
 * GCC lets a caller keep values in any register that it has seen its callee leave alone, so all are
 * saved but those that a linker's stub may change. The library uses no floating-point register. */
#include "preload/calls/glue.h"

.macro begin name
    .globl \name
    .hidden \name
    .type \name, %function
    .balign 16
\name:
.endm

.macro finish name
    .size \name, . - \name
.endm

    .text

#if defined(__x86_64__) || defined(__i386__)

#ifdef __x86_64__
#define SP_COLUMN 7
#define RETURN_COLUMN 16
#define SAVED rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
#define RESTORED r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
#define SP %rsp
#else
#define SP_COLUMN 4
#define RETURN_COLUMN 8
#define SAVED eax, ecx, edx
#define RESTORED edx, ecx, eax
#define SP %esp
#endif

.macro save arguments
    .irp register, SAVED
    push %\register
    .cfi_adjust_cfa_offset __SIZEOF_POINTER__
    .endr
    .if \arguments
    sub $\arguments, SP
    .cfi_adjust_cfa_offset \arguments
    .endif
.endm

.macro restore arguments
    .if \arguments
    add $\arguments, SP
    .cfi_adjust_cfa_offset -\arguments
    .endif
    .irp register, RESTORED
    pop %\register
    .cfi_adjust_cfa_offset -__SIZEOF_POINTER__
    .endr
.endm

.macro enter_glue
    .cfi_def_cfa_offset 2 * __SIZEOF_POINTER__
#ifdef __x86_64__
    save 8
    mov 80(%rsp), %rdi
    lea 88(%rsp), %rsi
    lea 96(%rsp), %rdx
    call returns_enter
    mov %rax, 80(%rsp)
    restore 8
#else
    save 12
    mov 24(%esp), %eax
    lea 28(%esp), %ecx
    lea 32(%esp), %edx
    mov %eax, (%esp)
    mov %ecx, 4(%esp)
    mov %edx, 8(%esp)
    call returns_enter
    mov %eax, 24(%esp)
    restore 12
#endif
    ret
.endm

.macro return_glue
#ifdef __x86_64__
    save 0
    mov 72(%rsp), %rdi
    lea 80(%rsp), %rsi
    call returns_leave
    mov %rax, 72(%rsp)
    restore 0
#else
    save 16
    mov 28(%esp), %eax
    lea 32(%esp), %ecx
    mov %eax, (%esp)
    mov %ecx, 4(%esp)
    call returns_leave
    mov %eax, 28(%esp)
    restore 16
#endif
    ret
.endm

.macro stub
    call glue_return
    .byte 0xcc, 0xcc, 0xcc
.endm

.macro lead
    call glue_enter
.endm

#elif defined(__arm__)

    .syntax unified
    .arm

/* The lead has pushed lr. Its place takes the address to go on at. */
.macro enter_glue
    .save {lr}
    push {r0-r4, ip, lr}
    .pad #4
    .save {r0-r4, ip}
    mrs r4, cpsr
    mov r0, lr
    add r1, sp, #28
    add r2, sp, #32
    bl returns_enter
    ldr lr, [sp, #28]
    str r0, [sp, #28]
    msr cpsr_f, r4
    pop {r0-r4, ip}
    add sp, sp, #4
    pop {pc}
.endm

.macro return_glue
    sub lr, lr, #STUB_BYTES
    push {r0-r5, ip, lr}
    .save {r0-r5, ip, lr}
    mrs r4, cpsr
    mov r0, lr
    add r1, sp, #32
    bl returns_leave
    str r0, [sp, #28]
    msr cpsr_f, r4
    pop {r0-r5, ip, lr}
    bx lr
.endm

.macro stub
    bl glue_return
.endm

.macro lead
    push {lr}
    bl glue_enter
.endm

#elif defined(__aarch64__)

#define SP_COLUMN 31
#define RETURN_COLUMN 30

.macro each_pair operation
    \operation x0, x1, [sp, 16]
    \operation x2, x3, [sp, 32]
    \operation x4, x5, [sp, 48]
    \operation x6, x7, [sp, 64]
    \operation x8, x9, [sp, 80]
    \operation x10, x11, [sp, 96]
    \operation x12, x13, [sp, 112]
    \operation x14, x15, [sp, 128]
.endm

.macro save return_address
    stp x29, \return_address, [sp, -160]!
    .cfi_def_cfa_offset 160
    .cfi_offset 30, -152
    each_pair stp
    str x18, [sp, 144]
.endm

.macro restore
    each_pair ldp
    ldr x18, [sp, 144]
    ldp x29, x30, [sp], 160
    .cfi_def_cfa_offset 0
    .cfi_restore 30
.endm

/* The lead has put the return address in x17. Unlike `br`, `ret` may lead to any instruction. */
.macro enter_glue
    .cfi_register 30, 17
    save x17
    mov x0, x30
    add x1, sp, 8
    add x2, sp, 160
    bl returns_enter
    mov x16, x0
    restore
    ret x16
.endm

.macro return_glue
    sub x30, x30, STUB_BYTES
    save x30
    mov x0, x30
    add x1, sp, 160
    bl returns_leave
    str x0, [sp, 8]
    restore
    ret
.endm

.macro stub
    bl glue_return
.endm

.macro lead
    hint 34 /* bti c */
    mov x17, x30
    bl glue_enter
.endm

#elif defined(__powerpc__)

#define SP_COLUMN 1
#define RETURN_COLUMN 65

/* The return address, in r0, goes where the ABI has every function save it. */
.macro save
    stw 0, 4(1)
    .cfi_offset 65, 4
    stwu 1, -48(1)
    .cfi_def_cfa_offset 48
    mfcr 0
    stw 0, 8(1)
    .irp register, 3, 4, 5, 6, 7, 8, 9, 10, 11
    stw \register, 4 * \register(1)
    .endr
.endm

.macro restore
    lwz 0, 8(1)
    mtcrf 0xc7, 0
    .irp register, 3, 4, 5, 6, 7, 8, 9, 10, 11
    lwz \register, 4 * \register(1)
    .endr
    lwz 0, 52(1)
    mtlr 0
    addi 1, 1, 48
    .cfi_def_cfa_offset 0
.endm

.macro enter_glue
    .cfi_register 65, 0
    save
    mflr 3
    addi 4, 1, 52
    addi 5, 1, 48
    bl returns_enter
    mtctr 3
    restore
    bctr
.endm

.macro return_glue
    mflr 12
    addi 0, 12, -STUB_BYTES
    .cfi_register 65, 0
    save
    addi 3, 12, -STUB_BYTES
    addi 4, 1, 48
    bl returns_leave
    stw 3, 52(1)
    restore
    blr
.endm

.macro stub
    bl glue_return
.endm

.macro lead
    mflr 0
    bl glue_enter
.endm

#elif defined(__mips__)

#define SP_COLUMN 29
#define RETURN_COLUMN 31

    .set noreorder
    .set noat

/* The frame has 112 bytes. The return address is at 104, and detours.c finds t9 after it. */
.macro each_register operation
    .irp register, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    \operation $\register, 16 + 4 * \register($sp)
    .endr
    \operation $24, 80($sp)
    \operation $28, 84($sp)
    \operation $25, 108($sp)
.endm

.macro save
    each_register sw
    mfhi $2
    mflo $3
    sw $2, 88($sp)
    sw $3, 92($sp)
.endm

.macro call_and_restore function
    bal 1f
    nop
    .word \function - .
1:  lw $25, 0($31)
    addu $25, $25, $31
    jalr $25
    nop
    move $1, $2
    lw $2, 88($sp)
    lw $3, 92($sp)
    mthi $2
    mtlo $3
    each_register lw
    lw $31, 104($sp)
    jr $1
    addiu $sp, $sp, 112
.endm

/* The lead has made the frame, and saved the return address. */
.macro enter_glue
    .cfi_def_cfa_offset 112
    .cfi_offset 31, -8
    save
    move $4, $31
    addiu $5, $sp, 104
    addiu $6, $sp, 112
    call_and_restore returns_enter
.endm

.macro return_glue
    addiu $31, $31, -STUB_BYTES
    addiu $sp, $sp, -112
    .cfi_def_cfa_offset 112
    sw $31, 104($sp)
    .cfi_offset 31, -8
    save
    move $4, $31
    addiu $5, $sp, 112
    call_and_restore returns_leave
.endm

.macro stub
    bal .Lreturn
    nop
.endm

.macro lead
    addiu $sp, $sp, -112
    sw $31, 104($sp)
    bal .Lenter
    nop
.endm

#elif defined(__riscv)

#define SP_COLUMN 2
#define RETURN_COLUMN 1

    .option norelax
    .option norvc

.macro each_register operation
    .irp register, 5, 7, 10, 11, 12, 13, 14, 15, 16, 17
    \operation x\register, 8 * (\register - 4)(sp)
    .endr
    .irp register, 28, 29, 30, 31
    \operation x\register, 8 * (\register - 14)(sp)
    .endr
.endm

.macro save
    addi sp, sp, -144
    .cfi_def_cfa_offset 144
    sd ra, 0(sp)
    .cfi_offset 1, -144
    each_register sd
.endm

.macro restore
    each_register ld
    ld ra, 0(sp)
    addi sp, sp, 144
    .cfi_def_cfa_offset 0
    .cfi_restore 1
.endm

/* The lead links in t1. */
.macro enter_glue
    save
    mv a0, t1
    mv a1, sp
    addi a2, sp, 144
    call returns_enter
    mv t1, a0
    restore
    jr t1
.endm

.macro return_glue
    addi ra, ra, -STUB_BYTES
    save
    mv a0, ra
    addi a1, sp, 144
    call returns_leave
    sd a0, 0(sp)
    restore
    ret
.endm

.macro stub
    jal .Lreturn
.endm

.macro lead
    jal t1, .Lenter
.endm

#endif

#ifdef __arm__
#define TABLES_BEGIN .fnstart
#define TABLES_END .fnend
#else
#define TABLES_BEGIN .cfi_startproc
#define TABLES_END .cfi_endproc
#endif

/* DWARF for the address of the stub's site:
 *     group = pc & -STUB_GROUP_BYTES
 *     group + *(uint32_t *)group + (pc & (STUB_GROUP_BYTES - STUB_BYTES)) * SITE_BYTES / STUB_BYTES */
#define DW_PC 0x92, RETURN_COLUMN, 0
#define DW_SP 0x92, SP_COLUMN, 0
#define DW_AND 0x1a
#define DW_PLUS 0x22
#define DW_LOAD(bytes) 0x94, bytes
#ifdef __aarch64__
/* Without the code that authenticates a pointer. */
#define DW_GROUP DW_PC, 0x0e, 0x00, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, DW_AND
#define DW_SITE_BYTES 26
#else
#define DW_GROUP DW_PC, 0x11, 0x80, 0x7e, DW_AND
#define DW_SITE_BYTES 20
#endif
#define DW_SITE DW_GROUP, 0x12, DW_LOAD(4), DW_PLUS, DW_PC, 0x08, STUB_GROUP_BYTES - STUB_BYTES, \
    DW_AND, 0x30 + SITE_BYTES / STUB_BYTES, 0x1e, DW_PLUS

    .balign STUB_GROUP_BYTES
begin glue_stubs
    TABLES_BEGIN
#ifdef __arm__
    .personality returns_unwind_stub
#else
    /* The CFA is the stack pointer plus `frame_bytes`; the caller's stack pointer is the same as
     * ours; and the return address is the site's first word. */
    .cfi_escape 0x0f, DW_SITE_BYTES + 8, DW_SITE, 0x23, __SIZEOF_POINTER__, DW_LOAD(1), DW_SP, DW_PLUS
    .cfi_escape 0x16, SP_COLUMN, 3, DW_SP
    .cfi_escape 0x10, RETURN_COLUMN, DW_SITE_BYTES, DW_SITE
#endif
    .set sites_before, 0
    .rept STUB_COUNT * STUB_BYTES / STUB_GROUP_BYTES
    .long return_sites + sites_before * SITE_BYTES - .
    .fill STUB_BYTES - 4
    .rept STUB_GROUP_BYTES / STUB_BYTES - 1
    stub
    .endr
    .set sites_before, sites_before + STUB_GROUP_BYTES / STUB_BYTES
    .endr
    TABLES_END
finish glue_stubs

/* It comes next, since a MIPS branch reaches no further. */
begin glue_return
.Lreturn:
    TABLES_BEGIN
    return_glue
    TABLES_END
finish glue_return

begin glue_enter
.Lenter:
    TABLES_BEGIN
    enter_glue
    TABLES_END
finish glue_enter

.macro detour name
    .globl \name
    .type \name, %function
\name:
    lead
    .size \name, . - \name
    .balign DETOUR_BYTES
.endm

#define DETOUR(name, kind) detour name;
begin glue_detours
    TABLES_BEGIN
    DETOURS(DETOUR)
    TABLES_END
begin glue_detours_end
    nop

    .section .note.GNU-stack, "", %progbits
