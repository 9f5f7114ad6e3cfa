# Runs R cells in the global environment, and prints each visible value, as R's console does.
local({
  pipes <- paste0("/dev/fd/", strsplit(Sys.getenv("CELL_PIPES"), ",")[[1]])
  Sys.unsetenv("CELL_PIPES")
  cells <- file(pipes[1], "r", raw = TRUE)
  reports <- file(pipes[2], "w", raw = TRUE)
  options(warn = 1)
  report <- function(...) {
    flush(stdout())
    writeLines(jsonlite::toJSON(list(...), auto_unbox = TRUE), reports)
    flush(reports)
  }
  figures <- function() Sys.glob("/sandbox/out/figure-*.png")

  run <- function(cell) {
    if (length(cell$env)) do.call(Sys.setenv, cell$env)
    if (!is.null(cell$cwd)) setwd(cell$cwd)
    parts <- parse(text = gsub("\r\n", "\n", cell$code))
    for (index in seq_along(parts)) {
      result <- withVisible(eval(parts[[index]], globalenv()))
      if (!result$visible) next
      if (!cell$most_shown || index < length(parts)) print(result$value) else {
        text <- paste(utils::capture.output(print(result$value)), collapse = "\n")
        report(shown = list(`text/plain` = substr(text, 1, cell$most_shown / 8)), is_result = TRUE)
      }
    }
  }

  answer <- function(cell) {
    before <- if (cell$most_shown && length(cell$env)) Sys.getenv(names(cell$env), NA, names = TRUE)
    drawn <- figures()
    raised <- tryCatch(run(cell), error = identity, interrupt = identity)
    grDevices::graphics.off()
    for (path in if (cell$most_shown) setdiff(figures(), drawn)) {
      png <- jsonlite::base64_enc(readBin(path, "raw", file.size(path)))
      report(shown = list(`image/png` = gsub("\n", "", png)))
    }
    for (name in names(before)) {
      if (is.na(before[[name]])) Sys.unsetenv(name) else do.call(Sys.setenv, as.list(before[name]))
    }
    if (!inherits(raised, "condition")) return(report(exit_code = 0))
    text <- substr(paste(raised$message, collapse = "\n"), 1, 20000)
    message(said <- paste("Error:", text))
    report(exit_code = 1, exception = list(name = class(raised)[1], message = text, traceback = said))
  }

  report(exit_code = 0)
  repeat tryCatch({
    if (!length(line <- readLines(cells, 1, encoding = "UTF-8"))) break
    if (nzchar(line)) answer(jsonlite::parse_json(line))
  }, interrupt = identity)
})
