//! One mechanism at a time: cases worked by hand from the CPUs' documented figures, and loops timed on Zen 5 and Ice Lake.

use super::{assert_near, counted, counter, cycles, snippet};
use crate::support::Workshop;

#[track_caller]
fn check(model: &str, body: &str, expected: f64, bottleneck: &str) {
    let report = snippet(&counted(body), &format!("--model {model}"));
    assert_near(cycles(&report), expected, 0.02);
    assert_eq!(report["bottleneck"], bottleneck);
}

#[test]
fn a_chain_takes_the_sum_of_its_latencies() {
    check("skylake", "imul rax, rax\nadd rax, rcx", 4.0, "core.dependency");
    check("skylake", "mov rax, [rax]", 4.0, "core.dependency");
    check("skylake", "mov rax, [rax + rcx * 8]", 5.0, "core.dependency");
    check("skylake", "cmp rax, rcx\ncmovb rax, rdx", 2.0, "core.dependency");
}

#[test]
fn independent_work_waits_for_its_port() {
    check("skylake", &"imul rax, rcx, 3\n".repeat(4), 4.0, "core.ports");
    check("skylake", &"mov rax, [rcx]\n".repeat(6), 3.0, "core.ports");
    check("skylake", &"mov [rcx], rax\n".repeat(3), 3.0, "memory.stores");
}

#[test]
fn a_zeroing_idiom_cuts_a_chain_and_a_byte_write_does_not() {
    check("skylake", "xor eax, eax\nimul rax, rax\nnop", 1.0, "retiring");
    check("skylake", "mov al, 0\nimul rax, rax", 4.0, "core.dependency");
}

#[test]
fn moves_take_no_time_except_on_ice_lake() {
    let body = "imul rax, rax\nmov rcx, rax\nmov rax, rcx";
    check("skylake", body, 3.0, "core.dependency");
    check("icelake", body, 5.0, "core.dependency");
}

#[test]
fn a_carry_lasts_through_the_loop_counter() {
    check(
        "skylake",
        "mov eax, 0\nadc eax, ecx\nmov edx, 0\nadc edx, ecx\nmov esi, 0\nadc esi, ecx",
        3.0,
        "core.dependency",
    );
}

#[test]
fn a_chain_runs_through_memory() {
    check("skylake", "add dword ptr [rsi], 1", 5.0, "core.dependency");
    check("zen5", "add dword ptr [rsi], 1\nadd dword ptr [rsi], 1", 2.0, "core.dependency");
    check("zen5", "mov [rsi], al\nmovzx eax, byte ptr [rsi]", 7.0, "core.dependency");
}

#[test]
fn fusion_follows_the_vendor() {
    let uops =
        |model, pair| snippet(&format!("top: {pair} top"), &format!("--model {model}"))["uops_per_iteration"].clone();
    assert_eq!(["skylake", "zen2", "zen3"].map(|model| uops(model, "dec edi\njnz")), [1.0, 2.0, 1.0]);
    assert_eq!(
        ["cmp edi, esi\njs", "test edi, esi\njs", "dec edi\njb"].map(|pair| uops("skylake", pair)),
        [2.0, 1.0, 2.0]
    );
}

#[test]
fn the_loop_buffer_hides_a_line_crossing() {
    let at_60 = |model| snippet(&counted("nop\nnop\nnop\nnop\nnop"), &format!("--model {model} --offset 60"));
    assert_near(cycles(&at_60("skylake-2018")), 2.0, 0.01);
    let buffered = at_60("skylake-2016");
    assert_near(cycles(&buffered), 1.5, 0.01);
    assert_eq!(counter(&buffered, "uops.from_loop_buffer"), counter(&buffered, "uops"));
}

#[test]
fn a_chain_hides_a_line_crossing() {
    let at = |offset| snippet(&counted("imul rax, rax"), &format!("--model zen4 --offset {offset}"));
    assert_near(cycles(&at(60)), cycles(&at(0)), 0.002);
    assert_eq!(counter(&at(60), "cycles.frontend.line_crossing"), 0.0);
}

#[test]
fn a_length_changing_prefix_stalls_the_predecoder() {
    // Four 4-byte instructions a chunk: one cycle, and three for each prefix.
    let report = snippet("add ax, 0x1234", "--model skylake --unroll");
    assert_near(cycles(&report), 3.25, 0.02);
    assert_eq!(report["bottleneck"], "frontend.predecode");
}

#[test]
fn only_the_first_decoder_takes_a_read_modify_write() {
    let report = snippet("add [rax], ecx\nnop\nnop\nnop\nnop", "--model goldencove --unroll");
    assert_near(cycles(&report), 1.0, 0.02);
    let report = snippet("bswap rax\nmov eax, ecx", "--model skylake --unroll");
    assert_near(cycles(&report), 1.0, 0.02);
    assert_eq!(report["bottleneck"], "frontend.decode");
}

/// `before` moves ahead of a line boundary and the rest after it, closed by a fused pair.
fn zen5_loop(model: &str, uops: usize, before: usize) -> f64 {
    let assembly = format!("top:\n.rept {}\nmov r8d, esi\n.endr\nsub rdi, 1\njnz top\n", uops - 1);
    cycles(&snippet(&assembly, &format!("--model {model} --offset {}", (64 - 3 * before) % 64)))
}

#[test]
fn zen5_delivers_as_timed() {
    let timed = [
        (4, 0, 1.03),
        (4, 2, 1.03),
        (9, 0, 1.15),
        (9, 6, 1.16),
        (9, 7, 2.01),
        (13, 0, 3.01),
        (13, 7, 1.65),
        (19, 7, 2.38),
    ];
    for (uops, before, measured) in timed {
        assert_near(zen5_loop("zen5", uops, before), measured, 0.04);
    }
    assert_near(zen5_loop("zen5-smt", 4, 2) / zen5_loop("zen5-smt", 4, 0), 1.96, 0.04);
}

#[test]
fn zen5_takes_two_branches_a_cycle_until_a_block_crosses_a_line() {
    let assembly = counted("test rsi, rsi\njnz over\nint3\nover: mov r8d, esi");
    let at = |offset| snippet(&assembly, &format!("--model zen5 --take-branches --offset {offset}"));
    assert_near(cycles(&at(0)), 1.02, 0.03);
    assert_near(cycles(&at(54)), 2.0, 0.03);
    assert_eq!(at(54)["bottleneck"], "frontend.line_crossing");
}

#[test]
fn ice_lakes_loop_buffer_still_takes_a_cycle_for_each_line() {
    // Eight-byte NOPs, the loop's offset, and the cycles timed.
    for (nops, offset, measured) in
        [(3, 0, 1.02), (3, 62, 2.01), (7, 0, 1.63), (7, 32, 2.03), (11, 32, 2.43), (11, 56, 3.02)]
    {
        let assembly = format!("top:\n.rept {nops}\n.quad 0x841f0f\n.endr\ndec ecx\njnz top\n");
        assert_near(cycles(&snippet(&assembly, &format!("--model icelake-server --offset {offset}"))), measured, 0.1);
    }
}

#[test]
fn ice_lake_binds_some_of_a_tiny_loop_to_the_port_of_its_branch() {
    let body = "movzx eax, byte ptr [rsi]\nadd r8, 1\nadd rdx, rax";
    check("icelake-server", body, 1.35, "core.ports");
    assert_near(cycles(&snippet(&counted(body), "--model icelake-server --set core.branch_port_share=0")), 1.0, 0.02);
}

#[test]
fn ice_lake_loses_two_cycles_when_a_branch_breaks_its_habit() {
    let shop = Workshop::new();
    // The branch is taken once in `period` iterations; the cycles are those timed for an iteration.
    for (period, measured) in [(1, 2.01), (2, 2.51), (4, 1.81), (8, 1.40)] {
        let assembly = format!(
            ".intel_syntax noprefix\n.globl _start\n_start: mov ecx, 100000\n.balign 64\n\
             top: test cl, {}\njz over\nnop\nover: dec ecx\njnz top\nmov eax, 60\nxor edi, edi\nsyscall\n",
            period - 1
        );
        shop.write("loop.s", assembly);
        shop.run("gcc -nostdlib -static loop.s -o loop");
        assert_near(counter(&shop.json("sim replay --model icelake-server -- ./loop"), "cycles") / 1e5, measured, 0.06);
    }
}

#[test]
fn counting_bits_waits_for_the_destination_on_older_intel_cores() {
    let each = |mnemonic: &str| {
        let body = counted(&format!("{mnemonic} rax, rsi\n").repeat(4));
        ["haswell", "skylake-2018", "icelake"].map(|model| cycles(&snippet(&body, &format!("--model {model}"))).round())
    };
    assert_eq!([each("popcnt"), each("tzcnt")], [[12.0, 12.0, 4.0], [12.0, 4.0, 4.0]]);
}

#[test]
fn wide_vectors_and_division_have_their_published_rates() {
    for (model, instruction, each) in [
        ("goldencove", "vdivsd xmm0, xmm1, xmm2", 4.0),
        ("goldencove", "vsqrtsd xmm0, xmm1, xmm2", 6.0),
        ("goldencove", "vdivpd ymm0, ymm1, ymm2", 8.0),
        ("goldencove", "vdivpd zmm0, zmm1, zmm2", 16.0),
        ("goldencove", "shlx rax, rax, rcx", 1.0),
        ("emeraldrapids", "vmulps zmm0, zmm1, zmm2", 0.5),
        ("emeraldrapids", "vmovups zmm0, [rbx]", 0.5),
        ("emeraldrapids", "vmovups [rbx], zmm0", 1.0),
        ("zen3", "vmovups [rbx], xmm0", 1.0),
        ("zen4", "vmovups [rbx], zmm0", 2.0),
        ("zen2", "pclmulqdq xmm0, xmm1, 0", 4.0),
    ] {
        let report = snippet(&counted(&format!("{instruction}\n").repeat(12)), &format!("--model {model}"));
        assert!((cycles(&report) / 12.0 / each - 1.0).abs() < 0.02, "{instruction} on {model}: {}", cycles(&report));
    }
}

#[test]
fn zen3_delivers_across_lines_and_commits_a_line_a_cycle_as_timed() {
    let timed = |body: &str, offset: u32, measured: f64| {
        assert_near(cycles(&snippet(&counted(body), &format!("--model zen3 --offset {offset}"))), measured, 0.05);
    };
    timed(&".nops 4\n".repeat(10), 28, 1.99);
    let stores = |apart: usize| (0..12).map(|store| format!("mov [rbx + {}], r8\n", store * apart)).collect::<String>();
    timed(&stores(0), 0, 5.97);
    timed(&stores(64), 0, 11.93);
    timed("mov [rsi], cl\nmov eax, [rsi]", 0, 24.85);
}

/// The counters of a program in Intel syntax that falls off its end.
fn replay(assembly: &str, model: &str) -> serde_json::Value {
    let shop = Workshop::new();
    let exit = "mov eax, 60\nxor edi, edi\nsyscall";
    shop.write("loop.s", format!(".intel_syntax noprefix\n.globl _start\n_start:\n{assembly}\n{exit}\n"));
    shop.run("gcc -nostdlib -static loop.s -o loop");
    shop.json(&format!("sim replay --model {model} -- ./loop"))
}

#[test]
fn a_dispatch_that_crosses_a_line_loses_its_quick_guess_on_zen3() {
    // Two handlers take turns. The cycles are those timed for each.
    for (offset, measured) in [(0, 2.05), (60, 5.51)] {
        let handler = "xchg rax, rdx\nsub rdi, 1\njnz dispatch\njmp done";
        let assembly = format!(
            "mov edi, 100000\nlea rax, [one]\nlea rdx, [two]\njmp dispatch\n.balign 64\n.fill {offset}\n\
             dispatch: .nops 8\njmp rax\n.balign 64\none: {handler}\n.balign 64\ntwo: {handler}\ndone:"
        );
        assert_near(counter(&replay(&assembly, "zen3"), "cycles") / 1e5, measured, 0.05);
    }
}

#[test]
fn branches_that_have_long_ended_give_up_their_room_in_the_predictor() {
    let shop = Workshop::new();
    let source = "
        #include <stdlib.h>
        char pattern[1500]; volatile int sink;
        __attribute__((noipa)) void follow(char *bits, int count, int passes) {
            while (passes--) for (int i = 0; i < count; i++) if (bits[i]) sink = i; else __asm__ volatile(\"nop\");
        }
        __attribute__((noipa)) void later(void) { follow(pattern, sizeof pattern, 200); sink = 0; }
        int compare(const void *one, const void *other) { return *(int *)one - *(int *)other; }
        int main(int count, char **words) {
            static int numbers[5000];
            for (int i = 0; i < sizeof pattern; i++) pattern[i] = rand() % 3 == 0;
            for (int i = 0; i < 5000; i++) numbers[i] = rand() / 2;
            if (count > 1) qsort(numbers, 5000, sizeof *numbers, compare);
            later();
        }";
    shop.compile("learn", source, "");
    for model in ["skylake", "goldencove", "zen4"] {
        let [fresh, used] = ["", "sort"].map(|argument| {
            let command = format!("sim replay --counts-only --function later --model {model} -- ./learn {argument}");
            counter(&shop.json(&command), "branch.mispredictions")
        });
        // Learning the pattern afresh takes a few passes, of 500 each, and more where entries collide.
        assert!(used < fresh + 10.0 * 500.0, "{used} after a sort and {fresh} without, on {model}");
    }
}
