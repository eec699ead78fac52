# This is warpstub's helper for gdb. It adds `cuda` and `info cuda`, spelled as in cuda-gdb, which need no Python.
# To load it in every session:  warpstub gdbinit >> ~/.gdbinit

# Reading this address tells the stub which thread is selected, and yields 1 if the GPU focus has moved.
define _warpstub_probe
  set $_warpstub_switched = 0
  if $_thread
    set $_warpstub_switched = {int} 0xffff900000002000
  end
end
document _warpstub_probe
Used by warpstub's other commands.
end

# Over a non-stop connection, gdb assumes that new warps are running, and stops them only when another thread stops.
# This address yields 1 in a thread that can be resumed for that purpose: the stub reports its stop without running it.
define _warpstub_stop_new_warps
  if $_thread && !$_gdb_setting("non-stop") && $_gdb_maint_setting("target-non-stop") == 1
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    set $_warpstub_decoy = 0
    thread apply all -q -s set $_warpstub_decoy = !$_warpstub_decoy && $_inferior == $_warpstub_inferior && {int} 0xffff900000002004 ? $_thread : $_warpstub_decoy
    if $_warpstub_decoy
      eval "pipe thread %d | :", $_warpstub_decoy
      pipe with scheduler-locking on -- continue | :
      eval "pipe thread %d | :", $_warpstub_thread
    end
  end
end
document _warpstub_stop_new_warps
Used by warpstub's other commands.
end

# While a dump is being written, the probe yields 2 plus the megabytes so far. If the polls stop, the stub cancels it.
define _warpstub_await_dump
  while $_warpstub_switched > 1
    printf "Writing the GPU core dump: %d MB. Ctrl-C cancels it.\n", $_warpstub_switched - 2
    _warpstub_probe
  end
  monitor helper news
end
document _warpstub_await_dump
Used by warpstub's other commands.
end

define _warpstub_send
  # Reading two bytes instead of four also tells the stub that this helper can poll for a dump's progress.
  # A gdb without XML has no GPU registers. Reading one byte says that this helper can do without them too.
  if $_thread
    set $_warpstub_switched = $_isvoid($gpufocus) ? {char} 0xffff900000002000 : {short} 0xffff900000002000
  end
  if $_isvoid($_warpstub_gathers_tables)
    eval "monitor %s", $_warpstub_words
  else
    eval "_warpstub_monitor %s", $_warpstub_words
  end
  _warpstub_probe
  if $_warpstub_switched > 1
    with pagination off -- _warpstub_await_dump
  end
  _warpstub_stop_new_warps
  if $_warpstub_switched
    maintenance flush register-cache
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    thread apply all -q -s set $_warpstub_thread = $_inferior == $_warpstub_inferior && ($_isvoid($gpufocus) ? {int} 0xffff900000002008 : $gpufocus) ? $_thread : $_warpstub_thread
    eval "thread %d", $_warpstub_thread
  end
end
document _warpstub_send
Used by warpstub's other commands.
end

@FORWARDERS@
# The stub sees `until`, `finish` and `advance` only as a breakpoint and a continue, or as single steps.
# This hint tells it to move only the selected warp, and to move it in one go.
define _warpstub_solo
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper solo
    end
  end
end
document _warpstub_solo
Used by warpstub's other commands.
end

define hook-until
  _warpstub_solo
end

define hook-finish
  _warpstub_solo
end
define hook-advance
  _warpstub_solo
end

# A watchpoint on GPU memory slows the program. The stub can print its warning only in a reply, so this asks for one.
define hookpost-watch
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper news
    end
  end
end

# Only a gdb with Python has this function.
if !$_isvoid($_as_string)
python
exec(compile(r'''@PYTHON@''', "warpstub", "exec"), {})
end
end
