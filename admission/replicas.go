package admission

// MayRunTwice reports whether the attempt may have a backup at another replica of its own target.
func (a *Attempt) MayRunTwice() bool {
	if a.race == nil {
		return true
	}
	defer a.lock().unlock()
	q := &a.race.q
	backup := Purchase{Pattern: a.backend.model.Pattern, Class: q.Class, Backup: true}
	return q.class.Hedge != HedgeOff && q.class.Hedge != HedgeReplace && !q.Background && !q.NoBackup &&
		a.backend.fundsFor(backup, a.startedAt) == Funded
}
