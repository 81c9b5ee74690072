package memory

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

const mib = 1 << 20

func randomBytes(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return body
}

func TestABodyOfAnySizeArrivesWholeAndIsGivenBack(t *testing.T) {
	var budget Budget
	for _, size := range []int{0, 1, 1023, 1024, chunk - 1, chunk, chunk + 1, trusted, trusted + 1, 5 * mib, 8 * mib} {
		body := randomBytes(size)
		for _, most := range []int64{int64(size), 8 * mib} {
			buffer, err := budget.Read(iotest.HalfReader(bytes.NewReader(body)), most, 8*mib)
			if err != nil || !bytes.Equal(buffer.Bytes, body) {
				t.Fatalf("%d bytes of at most %d were not read whole: %v", size, most, err)
			}
			if used := budget.Used(); used < int64(size)+overhead {
				t.Errorf("%d bytes count as %d", size, used)
			}
			if buffer.Release(); budget.Used() != 0 {
				t.Fatalf("%d bytes are left after %d", budget.Used(), size)
			}
		}
	}
}

func TestACutBodyIsAnErrorAndHoldsNothing(t *testing.T) {
	var budget Budget
	for _, size := range []int{10, 3 * chunk} {
		cut := io.MultiReader(bytes.NewReader(randomBytes(size)), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := budget.Read(cut, mib, mib); !errors.Is(err, io.ErrUnexpectedEOF) || budget.Used() != 0 {
			t.Errorf("after %d bytes: error %v, %d bytes in use", size, err, budget.Used())
		}
	}
}

func TestWholeBodiesKeepTheirRoom(t *testing.T) {
	var budget Budget
	first, err := budget.Read(bytes.NewReader(randomBytes(mib)), mib, mib)
	if err != nil {
		t.Fatal(err)
	}
	for _, size := range []int{10, mib} {
		if _, err := budget.Read(bytes.NewReader(randomBytes(size)), int64(size), mib); !errors.Is(err, ErrFull) {
			t.Errorf("%d more bytes gave %v", size, err)
		}
	}
	if first.Release(); budget.Used() != 0 {
		t.Errorf("%d bytes are left", budget.Used())
	}
}

func TestASlowSenderLosesItsRoomToALaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget Budget
		reader, sender := io.Pipe()
		slow := make(chan error, 1)
		go func() {
			_, err := budget.Read(reader, 2*mib, 2*mib)
			slow <- err
		}()
		_, _ = sender.Write(randomBytes(2*mib - chunk))
		if synctest.Wait(); budget.Used() != 2*mib {
			t.Fatalf("the slow sender holds %d bytes", budget.Used())
		}
		later, err := budget.Read(bytes.NewReader(randomBytes(mib)), mib, 2*mib)
		if err != nil {
			t.Fatal(err)
		}
		if later.Release(); budget.Used() != 0 {
			t.Errorf("the slow sender still holds %d bytes", budget.Used())
		}
		_, _ = sender.Write(randomBytes(chunk))
		if err := <-slow; !errors.Is(err, ErrFull) {
			t.Errorf("the slow sender got %v", err)
		}
	})
}

func TestContendingBodiesAreWholeOrRefused(t *testing.T) {
	var budget Budget
	var readers sync.WaitGroup
	for i := range 16 {
		body := randomBytes(1 + i*150_000)
		readers.Go(func() {
			for range 20 {
				buffer, err := budget.Read(bytes.NewReader(body), int64(len(body)), 3*mib)
				if err == nil && !bytes.Equal(buffer.Bytes, body) || err != nil && !errors.Is(err, ErrFull) {
					t.Errorf("%d bytes were changed, or gave %v", len(body), err)
				}
				buffer.Release()
			}
		})
	}
	if readers.Wait(); budget.Used() != 0 || budget.uploads.Len() != 0 {
		t.Errorf("%d bytes and %d uploads are left", budget.Used(), budget.uploads.Len())
	}
}
