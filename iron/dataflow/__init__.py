"""Counting objects through a launch, with no data.

A launch is modelled as a Kahn process network. Each core, stream and host channel is a *process* that follows a
fixed *script* of takes from and gives to counting semaphores. One engine runs such networks: without a clock
for the deadlock check, and with one for the timing model.
"""
