// A Go program that handles SIGSEGV and lives on.
package main

import (
	"fmt"
	"sort"
)

func first(p *[]int) int { return (*p)[0] }

func main() {
	defer func() { fmt.Println("recovered:", recover() != nil) }()
	numbers := []int{3, 1, 2}
	sort.Slice(numbers, func(i, j int) bool { return numbers[i] < numbers[j] })
	fmt.Println(first(nil))
}
