// Usage: silent CASE. Each case but "pretend" is one of the ways in which Go's runtime ends a program.
package main

import (
	"os"
	"runtime/debug"
	"sync"
)

type order struct{ customer *struct{ id, credit int } }

func (o *order) credit() int { return o.customer.credit }

//go:noinline
func charge(o *order) int { return o.credit() }

//go:noinline
func pick[T any](all []T, i int) T { return all[i] }

func again() {
	defer func() { panic(recover()) }()
	charge(&order{})
}

func descend(depth int) int { return descend(depth+1) + 1 }

func main() {
	switch os.Args[1] {
	case "nil":
		println(charge(&order{}))
	case "generic":
		println(pick(os.Args, 9))
	case "again":
		again()
	case "goroutine":
		go pick([]int{}, 1)
		select {}
	case "unlock":
		new(sync.Mutex).Unlock()
	case "deadlock":
		<-make(chan int)
	case "overflow":
		debug.SetMaxStack(1 << 16)
		descend(0)
	case "pretend":
		print("panic: ")
		println("or so it says")
		os.Exit(2)
	}
}
