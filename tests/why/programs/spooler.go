// spooler SCENE: goroutines prepare a batch on each tick, which is spooled under a file lock.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

const ms = int64(time.Millisecond)

// The main goroutine stays on the first thread.
func init() { runtime.LockOSThread() }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func now() int64 {
	var t syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&t)), 0)
	return t.Nano()
}

func spin(length time.Duration) {
	for begin := time.Now(); time.Since(begin) < length; {
		for i := 0; i < 5000; i++ {
		}
	}
}

func flock(file *os.File, how int) {
	for syscall.Flock(int(file.Fd()), how) == syscall.EINTR {
	}
}

//go:noinline
func rotateSpool() { spin(150 * time.Millisecond) }

func rotate(path string) {
	check(os.WriteFile("/proc/self/comm", []byte("rotator"), 0))
	file, err := os.Open(path)
	check(err)
	for _, pause := range []time.Duration{800, 450} {
		time.Sleep(pause * time.Millisecond)
		flock(file, syscall.LOCK_EX)
		rotateSpool()
		flock(file, syscall.LOCK_UN)
	}
}

func main() {
	if os.Args[1] == "rotate" {
		rotate(os.Args[2])
		return
	}
	file, err := os.CreateTemp("/tmp", "spool")
	check(err)
	defer os.Remove(file.Name())
	if os.Args[1] == "flock" {
		rotator := exec.Command("/proc/self/exe", "rotate", file.Name())
		rotator.Stdin, rotator.Stdout, rotator.Stderr = os.Stdin, os.Stdout, os.Stderr
		check(rotator.Start())
		defer rotator.Wait()
	}
	parts := make(chan int, 3)
	var batch sync.WaitGroup
	for i := 0; i < 3; i++ {
		go func() {
			for range parts {
				spin(400 * time.Microsecond)
				batch.Done()
			}
		}()
	}
	start := now()
	for due := start; due < start+2000*ms; {
		time.Sleep(time.Duration(due - now()))
		batch.Add(3)
		for i := 0; i < 3; i++ {
			parts <- i
		}
		batch.Wait()
		flock(file, syscall.LOCK_EX)
		spin(300 * time.Microsecond)
		flock(file, syscall.LOCK_UN)
		end := now()
		if end-due > 40*ms {
			fmt.Println("late", due, end)
		}
		for due <= end {
			due += 25 * ms
		}
	}
}
