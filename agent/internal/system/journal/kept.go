package journal

import (
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// keptSuffix names the copy that stands in for a file which an agent on trial has left unreadable.
const keptSuffix = ".kept"

// SaveCopies copies the journal, before another agent gets to write it.
func SaveCopies(m *machine.Machine) error {
	return errors.Join(saveCopy[Journal](m, file), saveCopy[Update](m, updateFile), saveCopy[Repairs](m, repairsFile))
}

func saveCopy[T Journal | Update | Repairs](m *machine.Machine, name string) error {
	if err := restoreCopy[T](m, name); err != nil {
		return err
	}
	text, err := m.ReadFile(name)
	if err != nil {
		return err
	} else if text == nil {
		text = []byte(`{"version": 1}`)
	}
	return m.Quiet().WriteFile(name+keptSuffix, text, 0o600)
}

// RestoreCopies puts back the copy of each file that this agent cannot read, and removes the others.
func RestoreCopies(m *machine.Machine) error {
	return errors.Join(restoreCopy[Journal](m, file), restoreCopy[Update](m, updateFile), restoreCopy[Repairs](m, repairsFile))
}

func restoreCopy[T Journal | Update | Repairs](m *machine.Machine, name string) error {
	kept, err := m.ReadFile(name + keptSuffix)
	if kept == nil {
		return err
	}
	if _, damaged, unreadable := read[T](m, name); damaged || unreadable != nil {
		if err := m.WriteFile(name, kept, 0o600); err != nil {
			return err
		}
	}
	return m.Quiet().Remove(name + keptSuffix)
}
