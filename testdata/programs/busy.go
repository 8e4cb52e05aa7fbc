//go:build ignore

// Allocates, sorts, hashes and switches goroutines, so that samples fall all over Go's runtime. Usage: busy ROUNDS
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"sort"
	"strconv"
	"sync"
	"time"
)

type record struct {
	Name string
	At   time.Time
	Tags map[string]int
}

func digest(records []record) [32]byte {
	sort.Slice(records, func(i, j int) bool { return records[i].Name < records[j].Name })
	text, _ := json.Marshal(records)
	return sha256.Sum256(text)
}

func main() {
	rounds, _ := strconv.Atoi(os.Args[1])
	batches := make(chan []record)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for records := range batches {
				digest(records)
			}
		})
	}
	for round := range rounds {
		var records []record
		for i := range 500 {
			records = append(records, record{fmt.Sprint(i * round % 997), time.Now(), map[string]int{"i": i}})
		}
		batches <- records
	}
	close(batches)
	workers.Wait()
}
