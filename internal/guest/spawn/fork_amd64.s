//go:build linux

#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
#define SYS_exit_group 231

// func forkAndRun(trap, arg0, arg1 uintptr, calls []call, report uintptr) (pid uintptr, errno syscall.Errno)
TEXT ·forkAndRun(SB), NOSPLIT|NOFRAME, $0-72
	MOVQ calls_base+24(FP), R12
	MOVQ calls_len+32(FP), R13
	MOVQ report+48(FP), R15
	MOVQ trap+0(FP), AX
	MOVQ arg0+8(FP), DI
	MOVQ arg1+16(FP), SI
	XORQ DX, DX
	XORQ R10, R10
	XORQ R8, R8
	SYSCALL
	TESTQ AX, AX
	JZ   child
	JS   refused
	MOVQ AX, pid+56(FP)
	MOVQ $0, errno+64(FP)
	RET

refused:
	NEGQ AX
	MOVQ $0, pid+56(FP)
	MOVQ AX, errno+64(FP)
	RET

child:
	XORQ BX, BX

next:
	CMPQ BX, R13
	JEQ  exit
	MOVQ call_trap(R12), AX
	MOVQ (call_args+0)(R12), DI
	MOVQ (call_args+8)(R12), SI
	MOVQ (call_args+16)(R12), DX
	MOVQ (call_args+24)(R12), R10
	MOVQ (call_args+32)(R12), R8
	MOVQ (call_args+40)(R12), R9
	SYSCALL
	TESTQ AX, AX
	JS   failed
	ADDQ $call__size, R12
	INCQ BX
	JMP  next

failed:
	NEGQ AX
	LEAQ call_failure(R12), SI
	MOVB BX, 0(SI)
	MOVB AX, 1(SI)
	MOVQ R15, DI
	MOVQ $2, DX
	MOVQ $SYS_write, AX
	SYSCALL

exit:
	MOVQ $const_failedScript, DI
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP  exit
