// Two goroutines each take a mutex, and then the other's. A third sleeps, so that the runtime does not end the program.
package main

import (
	"sync"
	"time"
)

var accounts, journal sync.Mutex

func transfer(met chan bool) {
	accounts.Lock()
	met <- true
	journal.Lock()
}

func audit(met chan bool) {
	journal.Lock()
	<-met
	accounts.Lock()
}

func main() {
	met := make(chan bool)
	go time.Sleep(time.Hour)
	go transfer(met)
	audit(met)
}
