// A Go program that handles SIGSEGV and lives on, unless it is given an argument.
package main

import (
	"fmt"
	"os"
	"sort"
)

//go:noinline
func first(p *[]int) int { return (*p)[0] }

func main() {
	if len(os.Args) == 1 {
		defer func() { fmt.Println("recovered:", recover() != nil) }()
	}
	numbers := []int{3, 1, 2}
	sort.Slice(numbers, func(i, j int) bool { return numbers[i] < numbers[j] })
	fmt.Println(first(nil))
}
