/* A qemu plugin that counts guest instructions. Each call of getppid prints the counts and resets them. */
#include <stdint.h>
#include <stdio.h>

#define AARCH64_GETPPID 173
#define DOT_SHIFT 16 /* A block's two counts travel in one pointer. It has at most 512 instructions. */

/* qemu's packages ship no header, so the few calls that are used are declared here. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *instruction, void *into, size_t length);

int qemu_plugin_version = 4;
static uint64_t instructions, dot_products;

/* SDOT and UDOT, in their vector and their by-element forms. */
static int is_dot_product(uint32_t code) {
    return (code & 0x9fe0fc00) == 0x0e809400 || (code & 0x9fc0f400) == 0x0f80e000;
}

static void on_execute(unsigned cpu, void *counts) {
    instructions += (uintptr_t)counts & ((1 << DOT_SHIFT) - 1);
    dot_products += (uintptr_t)counts >> DOT_SHIFT;
}

static void on_translate(uint64_t id, void *block) {
    uintptr_t size = qemu_plugin_tb_n_insns(block), dots = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t code;
        qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, i), &code, sizeof code);
        dots += is_dot_product(code);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_execute, 0, (void *)(size | dots << DOT_SHIFT));
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number) {
    if (number != AARCH64_GETPPID) return;
    printf("%lu %lu\n", instructions, dot_products);
    fflush(stdout);
    instructions = dot_products = 0;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return 0;
}
