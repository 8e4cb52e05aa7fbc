//go:build ignore

// One way to fail in each bug function. Usage: panics NAME
package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

type store[T any] struct{ items []T }

var (
	missing *store[int]
	hits    int
)

//go:noinline
func bugNil() int { return len(missing.items) }

func (s *store[T]) bugIndex(i int) T { return s.items[i] }

func bugLibrary() string { return strings.Repeat("x", -len(os.Args)) }

func bugRecursion(depth int) int { return bugRecursion(depth+1) + 1 }

func bugDeadlock() { <-make(chan int) }

func bugUnlock() { new(sync.Mutex).Unlock() }

func bugAgain() {
	defer func() { panic(recover()) }()
	panic("first line\nsecond line")
}

func bugWrite() { hits = 1 }

func readHits() int { return hits }

// survive logs a panic as servers do.
func survive() {
	defer func() {
		trace := make([]byte, 4096)
		fmt.Fprintf(os.Stderr, "panic: %v\n\n%s", recover(), trace[:runtime.Stack(trace, false)])
	}()
	bugNil()
}

func main() {
	switch os.Args[1] {
	case "nil":
		bugNil()
	case "index":
		go func() { new(store[string]).bugIndex(3) }()
		time.Sleep(time.Minute)
	case "library":
		bugLibrary()
	case "recursion":
		bugRecursion(0)
	case "deadlock":
		bugDeadlock()
	case "unlock":
		bugUnlock()
	case "again":
		bugAgain()
	case "race":
		var done sync.WaitGroup
		done.Go(bugWrite)
		time.Sleep(100 * time.Millisecond)
		fmt.Println(readHits())
		done.Wait()
	case "survive":
		survive()
	}
}
