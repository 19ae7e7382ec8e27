"""GOVTracker: tracking that generates each object's name."""
