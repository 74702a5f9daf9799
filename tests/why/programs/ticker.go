// A ticker of 10 ms in Go:  ticker lock|healthy
package main

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

var index sync.Mutex
var sum int

func now() int64 {
	var at syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&at)), 0)
	return at.Nano()
}

//go:noinline
func reindex() {
	for i := 0; i < 5000000; i++ {
		sum += i
	}
}

func main() {
	go func() {
		for os.Args[1] == "lock" {
			time.Sleep(703 * time.Millisecond)
			index.Lock()
			reindex()
			index.Unlock()
		}
	}()
	ticker := time.NewTicker(10 * time.Millisecond)
	for turn := 0; turn < 180; turn++ {
		due := now() + 10000000
		<-ticker.C
		index.Lock()
		index.Unlock()
		if end := now(); end-due > 50000000 {
			fmt.Println("late", due, end)
		}
	}
}
