//! A stopped thread's registers.

use std::ops::{Deref, DerefMut};

use iced_x86::Register;
use libc::user_regs_struct;
use raw_cpuid::cpuid;

#[derive(Clone, Copy)]
pub struct Registers(pub user_regs_struct);

impl Deref for Registers {
    type Target = user_regs_struct;

    fn deref(&self) -> &user_regs_struct {
        &self.0
    }
}

impl DerefMut for Registers {
    fn deref_mut(&mut self) -> &mut user_regs_struct {
        &mut self.0
    }
}

impl Registers {
    pub const TRAP_FLAG: u64 = 1 << 8;
    pub const ALIGNMENT_CHECK: u64 = 1 << 18;
    /// The flag that says that there is CPUID. Ptrace cannot change it.
    pub const ID_FLAG: u64 = 1 << 21;
    /// In `orig_rax`: the thread is in no system call, so the kernel has none to run or restart.
    pub const NO_SYSCALL: u64 = u64::MAX;

    /// A general register by its number in instruction encodings.
    pub fn numbered(&mut self, number: u8) -> &mut u64 {
        let user_regs_struct { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
            &mut self.0;
        let all = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
        all.into_iter().nth(number.into()).expect("there are 16 general registers")
    }

    /// The value of a general register, or the base of a segment; 0 for no register.
    pub fn get(mut self, register: Register) -> u64 {
        match register {
            Register::FS => self.fs_base,
            Register::GS => self.gs_base,
            _ if register.is_gpr() => {
                *self.numbered(register.full_register().number() as u8) & u64::MAX >> (64 - 8 * register.size())
            }
            _ => 0,
        }
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    /// Whether the system call that just ended was interrupted, and runs again unless a handler prevents that.
    pub fn will_restart(&self) -> bool {
        const RESTART_CODES: [i64; 4] = [-512, -513, -514, -516];
        self.orig_rax != Self::NO_SYSCALL && RESTART_CODES.contains(&(self.rax as i64))
    }

    pub fn is_64_bit(&self) -> bool {
        const USER_CODE_SEGMENT: u64 = 0x33;
        self.cs == USER_CODE_SEGMENT
    }
}

/// The vector and mask registers, in the layout of `xsave`.
pub struct VectorRegisters(pub Vec<u8>);

impl VectorRegisters {
    const XMM_OFFSET: usize = 160;
    const YMM_HIGH: u32 = 2;
    const OPMASK: u32 = 5;
    const ZMM_HIGH: u32 = 6;
    const ZMM_16_TO_31: u32 = 7;

    pub fn opmask(&self, register: Register) -> u64 {
        bytemuck::pod_read_unaligned(self.part(Self::OPMASK, register.number(), 8))
    }

    /// The elements of a vector, sign-extended.
    pub fn elements(&self, register: Register, element_bytes: u8) -> Vec<i64> {
        let number = register.number();
        let bytes = match number.checked_sub(16) {
            Some(high) => self.part(Self::ZMM_16_TO_31, high, 64).to_vec(),
            None => {
                let low = &self.0[Self::XMM_OFFSET + 16 * number..][..16];
                [low, self.part(Self::YMM_HIGH, number, 16), self.part(Self::ZMM_HIGH, number, 32)].concat()
            }
        };
        let unused_bits = 64 - 8 * element_bytes;
        (bytes[..register.size()].chunks(element_bytes.into()))
            .map(|element| element.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte)))
            .map(|word| word << unused_bits >> unused_bits)
            .collect()
    }

    fn part(&self, component: u32, index: usize, size: usize) -> &[u8] {
        &self.0[cpuid!(0xd, component).ebx as usize + index * size..][..size]
    }
}
