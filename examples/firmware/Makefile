# The probe on a bare Cortex-M3.
#   make record   runs it in QEMU for 3 s of its own time, and prints the report
#   PROBE=        builds it without the probe        MORE=...   adds compiler flags
STINT := ../..
OUT := $(STINT)/build/firmware
PROBE := -DSTINT_PROBE
PORT := $(STINT)/src/probe/ports/bare
FLAGS := -mcpu=cortex-m3 -mthumb -std=c99 -Os -g -Wall -Wextra -Werror -ffreestanding \
	-ffunction-sections -fdata-sections $(PROBE) $(MORE) \
	-I$(STINT)/include -I$(STINT)/src -I$(STINT)/src/probe -I$(PORT)
SOURCES := main.c board.c $(STINT)/src/probe/stint_probe.c $(PORT)/stint_probe_port.c
QEMU := qemu-system-arm -M mps2-an385 -display none -monitor none -nic none \
	-icount shift=5,sleep=off -serial stdio

.PHONY: all record
all:
	@mkdir -p $(OUT)
	arm-none-eabi-gcc $(FLAGS) $(SOURCES) -nostdlib -T board.ld \
		-Wl,--gc-sections,--no-warn-rwx-segments -lgcc -o $(OUT)/example.elf

record: all
	$(STINT)/build/stint record --probe '|exec $(QEMU) -kernel $(OUT)/example.elf' \
		--elf $(OUT)/example.elf -d 3s -o $(OUT)/example.stint
	$(STINT)/build/stint report $(OUT)/example.stint
