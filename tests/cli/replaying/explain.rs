//! Pairs of real builds whose difference has a known cause.

use serde_json::Value;

use super::{FREESTANDING, demo};
use crate::support::{Workshop, assert_contains};

/// `unused` pushes `hot` along by PUSH bytes. The loop is assembly so that its bytes are known: with no push it starts
/// its line, and it is 15 bytes long, or 16 with CHAIN, which makes each iteration wait for a multiplication.
pub(super) const PUSHED: &str = r#"
    #define TEXT(x) #x
    #define NUMBER(x) TEXT(x)
    __asm__(".text; .p2align 6; .type unused, @function; unused: .fill 64 + " NUMBER(PUSH) ", 1, 0xc3; .size unused, .-unused\n"
            ".globl hot; .type hot, @function; hot: movzbl (%rdi), %edx; add $1, %rdi\n"
    #ifdef CHAIN
            "imul %rdx, %rax\n"
    #else
            "add %rdx, %rax\n"
    #endif
            "cmp %rsi, %rdi; jne hot; ret; .size hot, .-hot; .p2align 6");
    void hot(char *, char *);
    static char bytes[4096];
    void _start(void) {
        for (int i = 0; i < ROUNDS; i++) hot(bytes, bytes + sizeof bytes);
        __asm__ volatile("syscall" : : "a"(60), "D"(0));
    }"#;

pub(super) fn pair(source: &str, common: &str, old: &str, new: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.compile("old", source, &format!("{common} {old}"));
    workshop.compile("newer", source, &format!("{common} {new}"));
    workshop
}

fn explain(workshop: &Workshop, model: &str) -> Value {
    let result = workshop.json(&format!("sim explain old newer --model {model} --layouts 4"));
    let cycles = |side: &str| result[side]["counters"]["cycles"].as_i64().unwrap();
    let causes = result["causes"].as_object().unwrap().values().map(|cycles| cycles.as_i64().unwrap());
    assert_eq!(causes.sum::<i64>(), cycles("new") - cycles("old"));
    let mut warnings = result["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap());
    assert!(warnings.all(|warning| warning.contains("how often hot was called")), "{}", result["warnings"]);
    result
}

fn gist(result: &Value) -> [&str; 3] {
    [&result["verdict"], &result["findings"][0]["function"], &result["findings"][0]["mechanism"]]
        .map(|text| text.as_str().unwrap_or(""))
}

#[test]
fn the_same_program_twice_is_the_same_to_the_cycle() {
    let result = explain(&pair("int main(void) {}", "", "", ""), "skylake");
    assert_eq!((gist(&result), result["new"]["matched"].as_f64()), (["same", "", ""], Some(1.0)));
    assert!(result["change"].as_f64().unwrap().abs() < 0.002);
}

#[test]
fn an_uncalled_function_pushes_a_loop_across_a_line_and_the_gate_lets_it_pass() {
    let workshop = pair(PUSHED, &format!("{FREESTANDING} -DROUNDS=10"), "-DPUSH=0", "-DPUSH=56");
    let result = explain(&workshop, "zen4");
    assert_eq!(gist(&result), ["layout", "hot", "line_crossing"]);
    assert_eq!(result["findings"][0]["root"], "unused grew 56 bytes, which moved hot 56 bytes along");
    assert_contains(&workshop.run("sim explain old newer --model zen4 --fail-above 2%"), "Gate passed");
}

#[test]
fn the_same_push_does_nothing_to_a_loop_bound_by_latency() {
    let workshop = pair(PUSHED, &format!("{FREESTANDING} -DROUNDS=10 -DCHAIN"), "-DPUSH=0", "-DPUSH=56");
    assert_eq!(gist(&explain(&workshop, "zen4")), ["same", "", ""]);
}

#[test]
fn a_branch_on_a_boundary_hurts_skylake_and_not_zen4() {
    let workshop = pair(PUSHED, &format!("{FREESTANDING} -DROUNDS=10"), "-DPUSH=0", "-DPUSH=20");
    assert_eq!(gist(&explain(&workshop, "skylake")), ["layout", "hot", "jcc_erratum"]);
    assert_eq!(gist(&explain(&workshop, "zen4")), ["same", "", ""]);
}

#[test]
fn twice_the_work_is_work_despite_a_shift_and_even_when_stripped_and_fails_the_gate() {
    let workshop = pair(PUSHED, FREESTANDING, "-DPUSH=0 -DROUNDS=10", "-DPUSH=16 -DROUNDS=20");
    assert_eq!(gist(&explain(&workshop, "zen4")), ["work", "hot", "extra_instructions"]);
    workshop.run("strip old newer");
    assert_eq!(explain(&workshop, "zen4")["verdict"], "work");
    workshop.fail(1, "sim explain old newer --model zen4 --fail-above 2%");
}

#[test]
fn padding_that_makes_arrays_collide_is_data_layout_and_its_fix_works() {
    let source = r#"
        #define ARRAY(name) int name[1024]; char after_##name[GAP];
        ARRAY(a) ARRAY(b) ARRAY(c) ARRAY(d) ARRAY(e) ARRAY(f) ARRAY(g) ARRAY(h) ARRAY(i) ARRAY(j) ARRAY(k) ARRAY(l)
        __attribute__((noipa)) int total(void) {
            int sum = 0;
            for (int n = 0; n < 256; n++) sum += a[n] + b[n] + c[n] + d[n] + e[n] + f[n] + g[n] + h[n] + i[n] + j[n] + k[n] + l[n];
            return sum;
        }
        void _start(void) {
            for (int round = 0; round < 60; round++) total();
            __asm__ volatile("syscall" : : "a"(60), "D"(0));
        }"#;
    let workshop = pair(source, FREESTANDING, "-DGAP=320", "-DGAP=4096");
    let result = explain(&workshop, "skylake");
    assert_eq!(gist(&result), ["layout", "total", "l1d_misses"]);
    assert_eq!([&result["findings"][0]["cause"], &result["findings"][0]["conflicts"]["cache"]], ["data_layout", "L1D"]);
    assert!(result["fixes"][0]["change"].as_f64().unwrap() < -0.3, "{}", result["fixes"]);
}

#[test]
fn a_link_order_that_thrashes_the_instruction_cache_is_named() {
    // Each cold function fills the rest of a page, so hot ones with cold ones between them all start in one set.
    let hot =
        |n| format!("__attribute__((noipa, section(\".text.hot{n}\"))) int hot{n}(int x) {{ return x * {n} + 77; }}\n");
    let cold = |n| {
        format!(
            "__asm__(\".section .text.cold{n}; .type cold{n}, @function; cold{n}: .fill 4080; .size cold{n}, 4080; .text\");\n"
        )
    };
    let calls: String = (0..24).map(|n| format!("hot{n}(i);")).collect();
    let functions: String = (0..24).map(|n| hot(n) + &cold(n)).collect();
    let source = format!(
        "{functions} void _start(void) {{ for (int i = 0; i < 1000; i++) {{ {calls} }} __asm__ volatile(\"syscall\" : : \"a\"(60), \"D\"(0)); }}"
    );
    let workshop = Workshop::new();
    let apart: String = (0..24).map(|n| format!("*(.text.hot{n}) . = ALIGN(16); *(.text.cold{n}) ")).collect();
    for (name, order) in [("old", "*(.text.hot*) *(.text.cold*)"), ("newer", &apart)] {
        workshop.write("order.ld", format!("SECTIONS {{ .ordered : {{ {order} }} }} INSERT BEFORE .text;"));
        workshop.compile(name, &source, &format!("{FREESTANDING} -Wl,-T,order.ld"));
    }
    let result = explain(&workshop, "skylake");
    assert_eq!([gist(&result)[0], gist(&result)[2]], ["layout", "l1i_misses"]);
    assert_contains(&result["findings"].to_string(), "the link order changed");
    assert_contains(result["fixes"][0]["action"].as_str().unwrap(), "hot functions together");
}

#[test]
fn cpp_and_rust_functions_match_through_their_mangling() {
    let workshop = Workshop::new();
    workshop.write("p.cpp", "namespace n { template <class T> __attribute__((noipa)) T spin(T count) { T h = 1; while (count--) h = h * 3 + count; return h; } }
        int main() { n::spin<long>(COUNT); }");
    workshop.write(
        "p.rs",
        "#[inline(never)] fn spin(count: u64) -> u64 { (0..count).fold(1, |h, n| std::hint::black_box(h * 3 + n)) }
        fn main() { std::hint::black_box(spin(std::hint::black_box(if cfg!(more) { 200_000 } else { 50_000 }))); }",
    );
    for (old, new, function) in [
        ("g++ -O2 p.cpp -DCOUNT=100000 -static", "g++ -O2 p.cpp -DCOUNT=200000 -static", "long n::spin<long>(long)"),
        ("rustc -O p.rs -C metadata=1", "rustc -O p.rs -C metadata=2 --cfg more", "p::spin"),
    ] {
        workshop.run(&format!("{old} -o old"));
        workshop.run(&format!("{new} -o newer"));
        assert_eq!(gist(&explain(&workshop, "zen4")), ["work", function, "extra_instructions"]);
    }
}

#[test]
fn unrelated_programs_are_not_comparable() {
    let workshop = Workshop::new();
    workshop.compile("old", "volatile int x; int main(void) { for (int i = 0; i < 999; i++) x += i; }", "");
    workshop.compile("newer", "volatile double y = 2; int main(void) { while (y < 1e99) y *= 1.5; }", "");
    assert_contains(&workshop.fail(2, "sim explain old newer"), "not comparable");
}

#[test]
fn unlike_recordings_are_pointed_out_first() {
    let workshop = pair("int main(void) { for (volatile int i = 0; i < 99; i++) {} }", "-static", "", "");
    workshop.run("sim record -o a.bin -- ./old one");
    workshop.run("sim record -o b.bin -- ./old two");
    assert!(
        workshop
            .run("sim explain a.bin b.bin --layouts 4")
            .starts_with("The recordings differ in arguments: `one`, then `two`.")
    );
}

#[test]
fn the_demo_shows_an_empty_call_speeding_a_loop_up_in_every_rendering() {
    let workshop = demo();
    let result = workshop.json("sim demo --layouts 4 --html report.html");
    assert_eq!(gist(&result), ["layout", "checksum", "line_crossing"]);
    assert!(result["change"].as_f64().unwrap() < -0.4);
    assert_contains(result["fixes"][0]["flags"]["gcc"].as_str().unwrap(), "-falign-");
    let page = std::fs::read_to_string(workshop.path("report.html")).unwrap();
    assert_contains(&page, "moved from offset 56 to 16");
    assert!(!page.contains("src=") && page.matches("href=").count() == page.matches("href=\"#").count());
    assert!(page.find("href=\"#finding-1").unwrap() < page.find("id=\"flame").unwrap());
    let call = page.lines().find(|line| line.contains(">call ")).unwrap();
    assert_contains(call, ">call probe");
    assert_contains(
        &workshop.run("sim explain plain.bin probed.bin --model zen4 --layouts 4 --format markdown"),
        "| code layout | -",
    );
}

#[test]
fn a_flag_costs_as_many_bytes_whichever_function_is_compared() {
    let workshop = demo();
    let [whole, one] = ["", "--function checksum"].map(|scope| {
        let result = workshop.json(&format!("sim explain plain.bin probed.bin --model zen4 --layouts 4 {scope}"));
        assert_contains(result["fixes"][0]["action"].as_str().unwrap(), "Align loops");
        result["fixes"][0]["bytes"].as_i64().unwrap()
    });
    assert_eq!(whole, one);
    // The program has three loops.
    assert!((1..3 * 64).contains(&whole), "{whole}");
}

#[test]
fn listings_pair_each_instruction_with_its_counterpart() {
    let result = explain(&pair(PUSHED, &format!("{FREESTANDING} -DROUNDS=10"), "-DPUSH=0", "-DPUSH=56"), "zen4");
    let texts = |side: usize| {
        let lines = result["findings"][0]["code"][side].as_array().unwrap();
        lines.iter().map(|line| line["instruction"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(texts(0), ["movzx edx, byte ptr [rdi]", "add rdi, 1", "add rax, rdx", "cmp rdi, rsi", "jne hot", "ret"]);
    assert_eq!(texts(0), texts(1));
}

#[test]
fn generated_code_that_its_neighbour_pushes_is_named_and_gets_an_offset() {
    let source = r#"
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static volatile int gap = GAP;
        int main(void) {
            char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[40];
            // mov ecx, 200000; 1: add rax, rcx; sub rcx, 1; jne 1b; ret
            memcpy(code + gap, "\xb9\x40\x0d\x03\x00\x48\x01\xc8\x48\x83\xe9\x01\x75\xf7\xc3", 15);
            sprintf(name, "/tmp/perf-%d.map", getpid());
            FILE *map = fopen(name, "w");
            fprintf(map, "%lx %x stub\n%lx f count_down\n", (long)code, gap, (long)code + gap);
            fclose(map);
            ((void (*)(void))(code + gap))();
        }"#;
    let result = explain(&pair(source, "-static", "-DGAP=16", "-DGAP=56"), "skylake-2018");
    assert_eq!(gist(&result), ["layout", "count_down", "line_crossing"]);
    assert_eq!(result["findings"][0]["root"], "stub grew 40 bytes, which moved count_down 40 bytes along");
    assert_eq!(result["fixes"][0]["action"], "Start count_down 8 bytes further on");
}

#[test]
fn an_alignment_that_the_build_has_is_not_proposed() {
    let source = PUSHED.replace("hot: movzbl (%rdi), %edx;", "hot: nop; .p2align 5; 1: .nops 24; movzbl (%rdi), %edx;");
    let source = source.replace("jne hot", "jne 1b").replace(".nops 24", ".rept 2; movabs $1, %r8; .endr");
    let result = explain(&pair(&source, &format!("{FREESTANDING} -DROUNDS=10"), "-DPUSH=32", "-DPUSH=0"), "zen4");
    assert_eq!(gist(&result)[..2], ["layout", "hot"]);
    let actions = result["fixes"].to_string();
    assert!(actions.contains("Align loops to 64") && !actions.contains("Align loops to 32"), "{actions}");
}
