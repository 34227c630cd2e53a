package sparse

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestWriteToGivesTheBytesOfAPlainRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 30 {
		file, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		if err != nil {
			t.Fatal(err)
		}
		errs := []error{file.Truncate(random.Int64N(3<<20) * int64(round%3))}
		for range round % 5 {
			_, err := file.WriteAt(bytes.Repeat([]byte{1}, random.IntN(400<<10)), random.Int64N(3<<20))
			errs = append(errs, err)
		}
		var got bytes.Buffer
		size, errSparse := WriteTo(&got, file)
		want, errPlain := os.ReadFile(file.Name())
		if err := errors.Join(append(errs, errSparse, errPlain, file.Close())...); err != nil || size != int64(len(want)) ||
			!bytes.Equal(got.Bytes(), want) {
			t.Errorf("round %d: got %d of %d bytes, or others: %v", round, size, len(want), err)
		}
	}
}
