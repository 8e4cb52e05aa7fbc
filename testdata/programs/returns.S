/* Calls whose continuations begin blocks, for profiles that tests write by hand. It is never run. */
	.text
	.globl _start, loop, leaf, recurse
#define FUNCTION(name) .type name, @function; name:
#define END(name) .size name, . - name

FUNCTION(_start)
	call loop
	hlt
END(_start)

FUNCTION(loop)
	test %eax, %eax
	jz 1f
	call leaf
1:	dec %ebx
	jnz loop
	ret
END(loop)

FUNCTION(leaf)
	ret
END(leaf)

FUNCTION(recurse)
	dec %edi
	jz 1f
	call recurse
1:	inc %eax
	ret
END(recurse)
	.section .note.GNU-stack, "", @progbits
