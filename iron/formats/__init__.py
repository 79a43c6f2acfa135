"""Readers and writers of the binary formats that AMD's tools, firmware and driver exchange."""
