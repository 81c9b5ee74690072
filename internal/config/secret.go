package config

// Secret is a configured value that may come from {env.X} and {file.X}.
type Secret struct{ value string }

// Value returns the current value.
func (s *Secret) Value() string { return s.value }
